/* Walk the copy of a stack that a thread has left with its walk request. It owns nothing. */
#ifndef COLLECT_COPY_WALK_H
#define COLLECT_COPY_WALK_H

#include "tracer/collect/questions.h"

enum walk_goal { WALK_TO_CALLER, WALK_WHOLE_STACK };

/* Returns the caller's frame or the stack's node. If the copy cannot be read, that is what the hook has found. */
u32 walk_copy(const struct inquiry *inquiry, const struct walk_request *request, u32 place, u32 ticket,
              enum walk_goal goal);

#endif
