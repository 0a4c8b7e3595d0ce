/* The socket to Python, over which protocol/messages.h is spoken. Any thread may use it. */
#ifndef BASE_LINK_H
#define BASE_LINK_H

#include <pthread.h>

#include "protocol/messages.h"

struct link {
    int socket;
    bool is_broken;          /* Python has gone; whichever thread notices sets it */
    pthread_mutex_t writing; /* held for the backlog, and never during a wait */
    pthread_mutex_t asking;  /* held from a question to its answer */
    u8 *backlog;             /* what the socket has had no room for */
    size_t backlog_size;
    size_t backlog_room;
};

struct bytes {
    void *start;
    size_t size;
};

void link_open(struct link *link, int socket);

/* It never waits: Python may be stopped, or held up by its own output, and the traced processes must not be. */
void link_tell(struct link *link, enum message type, const void *body, size_t size);

/* Send as much of the backlog as there is room for. Returns whether that was all. */
bool link_catch_up(struct link *link);

/* Send all of it, however long that takes. */
void link_flush(struct link *link);

/* The caller frees the answer, which has a 0 byte after it. It is NULL if it is empty, or Python has gone. */
struct bytes link_ask(struct link *link, enum message type, const void *body, size_t size);

/* For an answer that is one struct. False if Python has gone. */
bool link_ask_into(struct link *link, enum message type, const void *body, size_t size, struct bytes answer);

void link_tell_trouble(struct link *link, const struct program_message *program, struct trouble trouble);

/* End the tracer. Nothing is restored, so this is only for before a process has been changed. */
__attribute__((noreturn)) void link_fail(struct link *link, struct failed_message failure);

#endif
