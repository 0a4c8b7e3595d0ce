/* Find out who has made a call, without reading memory that can have gone. If the hook cannot finish a walk, it
 * asks the tracer, and each of these may then return ANSWER_IS_DEFERRED. Owns the questions in the arena. */
#ifndef HOOK_UNWIND_H
#define HOOK_UNWIND_H

#include "hook/settings.h"

/* The first frame that is no wrapper, or FRAME_LOST. */
u32 find_caller(struct hook_frame *frame, u32 slot);

/* The stack's outermost node; 0 if there is no room for it. */
u32 take_stack(struct hook_frame *frame, u32 slot);

/* As find_caller(), where `step` is known to be the first that is no wrapper, and an interpreter's. */
u32 find_python_caller(struct hook_frame *frame, u32 slot, const struct step *step);

#endif
