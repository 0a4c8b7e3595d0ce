/* Walk the live stack of a thread that waits or is stopped. That is done from the tracer, where no read can fault.
 * The main thread and the rule server both use this; it owns nothing. */
#ifndef COLLECT_OUTSIDE_WALK_H
#define COLLECT_OUTSIDE_WALK_H

#include "tracer/collect/questions.h"

struct walk_start {
    u32 space;    /* its slot */
    bool may_ask; /* the walk may wait for Python */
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

struct origin walk_from_outside(const struct inquiry *inquiry, const struct walk_start *start);

#endif
