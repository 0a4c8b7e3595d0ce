/* Walk the stack by the tracer's rules. `tid` is a thread that the tracer can look at to work them out. */
#ifndef HOOK_UNWIND_H
#define HOOK_UNWIND_H

#include "hook/machine.h"

/* The first frame that is no wrapper, or FRAME_LOST. */
u32 find_caller(struct arena *arena, const struct saved *saved, u32 tid);

/* The stack's outermost node; 0 if there is no room for it. */
u32 take_stack(struct arena *arena, const struct saved *saved, u32 tid);

#endif
