/* The tracer's side of one walk request: see protocol/requests.h. The rule server's lock keeps these apart. */
#ifndef COLLECT_REQUESTS_H
#define COLLECT_REQUESTS_H

#include "tracer/collect/region.h"

/* How many places of the table the hook uses. */
u32 request_room(const struct region *region);

/* Whether a deferred request's thread has done all that it will to it. */
bool is_complete(const struct region *region, const struct walk_request *request);

/* Move a deferred request's call to the caller or the stack that `answer` is, and free the request. */
void settle_request(struct region *region, u32 place, u32 answer);

#endif
