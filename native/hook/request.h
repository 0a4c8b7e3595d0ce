/* Hand a walk to the tracer: see protocol/requests.h. Owns the hook's side of the arena's walk requests. */
#ifndef HOOK_REQUEST_H
#define HOOK_REQUEST_H

#include "hook/inside_walk.h"

/* For a walk that was cut short, with the result `found`. Returns the tracer's answer if the thread has waited for it,
 * a stand-in for a later answer, or `found` if no request could be made. */
u32 request_walk(const struct walk_inside *inside, u32 slot, u32 found);

#endif
