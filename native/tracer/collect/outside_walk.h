/* Walk a thread's stack from the tracer, where no read can fault, and answer the questions that any walk raises.
 * The main thread and the rule server both use this; it owns nothing. */
#ifndef COLLECT_OUTSIDE_WALK_H
#define COLLECT_OUTSIDE_WALK_H

#include "tracer/collect/region.h"

struct walk_start {
    int tid;
    u32 space; /* its slot */
    bool is_32_bit;
    bool is_syscall;
    word address; /* just after the call or the syscall instruction */
    word stack_pointer;
    word frame_pointer;
    word link;
    word thread_pointer; /* 0 if it is not known */
};

/* Only what the mode asks for is not 0. */
struct origin {
    u32 caller; /* a frame, or CALLER_IS_STACK and a node */
    u32 stack;  /* a node */
};

struct origin walk_from_outside(struct context *context, struct region *region, const struct walk_start *start);

void answer_rule(struct context *context, const struct region *region, struct rule *rule);

/* For an id from the arena, which is 0 where the hook could not tell. */
int thread_to_look_at(const struct region *region, u32 tid);

#endif
