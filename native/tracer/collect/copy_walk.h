/* Walk the copy of a stack that a thread has left with its walk request. It owns nothing. */
#ifndef COLLECT_COPY_WALK_H
#define COLLECT_COPY_WALK_H

#include "tracer/collect/questions.h"

/* Returns the frame or the node that the mode asks for. If the copy cannot be read, that is what the hook has found. */
u32 walk_copy(const struct inquiry *inquiry, const struct walk_request *request, u32 place, u32 ticket);

#endif
