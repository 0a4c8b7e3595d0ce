/* How many stacks a process's hook gets, and in which order its threads try them. A thread holds one only during a
 * call, but may be preempted there. Owns nothing. */
#ifndef PATCH_HOOK_STACKS_H
#define PATCH_HOOK_STACKS_H

#include "tracer/base/context.h"

/* In bytes, for the process of `tid`, which has so many threads already. */
size_t size_of_stacks(const struct context *context, int tid, size_t threads);

/* The copies for walk requests lie below the stacks, in the same private mapping. */
size_t size_of_copies(const struct context *context, int tid);

struct hook_stacks lay_out_stacks(word start, size_t size);

/* The frame at the top of the stack that holds this address; 0 if it is in none of them. */
word frame_above(const struct hook_stacks *stacks, word address);

#endif
