/* Copy what the tracer will need to walk a call's stack after the thread has gone on. Owns the copies. */
#ifndef HOOK_COPY_H
#define HOOK_COPY_H

#include "hook/inside_walk.h"

/* For the request that the walk's frame has claimed. */
void copy_for_tracer(const struct walk_inside *cut_walk, u32 slot);

#endif
