/* Answer the hook's questions about return addresses and pages, and run its walk requests. It has a thread of its own,
 * since a traced thread spins until its answer comes, and the main thread may be waiting for a ptrace stop. */
#ifndef COLLECT_RULE_SERVER_H
#define COLLECT_RULE_SERVER_H

#include "tracer/collect/region.h"

struct served_region;

struct rule_server {
    struct context *context;
    pthread_mutex_t lock; /* over the list, and held while its regions are read */
    struct served_region *served;
};

void start_rule_server(struct rule_server *server, struct context *context);

/* The main thread calls these. After the second, the server no longer touches the region. */
void start_serving(struct rule_server *server, struct region *region);
void stop_serving(struct rule_server *server, const struct region *region);

#endif
