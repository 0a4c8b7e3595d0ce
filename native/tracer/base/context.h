/* What every layer is given: the link, and what Python has said over it at the start. Only the link and the lock change
 * later. */
#ifndef BASE_CONTEXT_H
#define BASE_CONTEXT_H

#include "tracer/base/link.h"
#include "tracer/base/names.h"

struct context {
    struct link link;
    struct settings settings;
    struct names names;
    pthread_mutex_t studying; /* held by the thread that writes an arena's interpreters */
};

/* False if Python has gone. */
bool context_open(struct context *context, int socket);

/* Start a thread, or fail the trace. It inherits the caller's signal mask. */
pthread_t start_thread(struct context *context, void *(*run)(void *), void *argument);

/* The main thread gets this signal at a fixed rate, and whenever there is something for it to look at. */
#define TICK_SIGNAL SIGALRM

/* For the other threads. A wait that begins just afterwards misses it, and ends at the next tick. */
void wake_main_thread(void);

static inline bool has_mode(const struct context *context, u32 modes) {
    return (context->settings.mode & modes) != 0;
}

/* As against having started the command. */
static inline bool is_attach(const struct context *context) {
    return context->settings.attaches;
}

#endif
