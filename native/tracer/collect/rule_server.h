/* Answer the hook's questions and its walk requests. That means waiting for Python, so it has a thread of its own.
 * Nobody else ever waits for that thread. */
#ifndef COLLECT_RULE_SERVER_H
#define COLLECT_RULE_SERVER_H

#include "tracer/collect/region.h"

struct served_region;

struct rule_server {
    struct context *context;
    pthread_mutex_t lock; /* over the list, and while a request is freed. It is never held during a wait */
    struct served_region *served;
    u32 rounds; /* atomic: how often it has been through all the regions */
};

void start_rule_server(struct rule_server *server, struct context *context);

/* The main thread calls the next three. */
void start_serving(struct rule_server *server, struct region *region);

/* The calls in requests that are still open keep the caller that the hook had found, if any. */
void stop_serving(struct rule_server *server, struct region *region);

/* For a call that has been taken back at STAGE_REQUESTING. */
void abandon_request(struct rule_server *server, struct region *region, const struct hook_frame *frame);

/* Any thread may call this. `visit` runs under the lock, for each request that is in use. */
typedef void request_visitor(struct region *region, struct walk_request *request, void *argument);
void visit_requests(struct rule_server *server, request_visitor *visit, void *argument);

#endif
