#include "tracer/base/link.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/memory.h"

void link_open(struct link *link, int socket) {
    *link = (struct link){.socket = socket};
    pthread_mutex_init(&link->writing, NULL);
    pthread_mutex_init(&link->asking, NULL);
    fcntl(socket, F_SETFD, FD_CLOEXEC);
}

/* What a send or a receive has moved; 0 after a signal, without room, and once the link is broken. */
static size_t progress_of(struct link *link, ssize_t moved) {
    if (moved > 0) {
        return moved;
    }
    if (moved == 0 || (errno != EINTR && errno != EAGAIN)) {
        STORE(link->is_broken, true);
    }
    return 0;
}

static bool receive_all(struct link *link, void *bytes, size_t size) {
    size_t done = 0;
    while (done < size && !LOAD(link->is_broken)) {
        done += progress_of(link, read(link->socket, (u8 *)bytes + done, size - done));
    }
    return done == size;
}

static void add_to_backlog(struct link *link, const void *bytes, size_t size) {
    if (size == 0) {
        return;
    }
    if (link->backlog_size + size > link->backlog_room) {
        link->backlog_room = 2 * (link->backlog_size + size);
        link->backlog = reallocate(link->backlog, link->backlog_room);
    }
    memcpy(link->backlog + link->backlog_size, bytes, size);
    link->backlog_size += size;
}

bool link_catch_up(struct link *link) {
    pthread_mutex_lock(&link->writing);
    if (link->backlog_size > 0) {
        size_t sent =
            progress_of(link, send(link->socket, link->backlog, link->backlog_size, MSG_NOSIGNAL | MSG_DONTWAIT));
        link->backlog_size -= sent;
        if (sent > 0) {
            memmove(link->backlog, link->backlog + sent, link->backlog_size);
        }
    }
    bool is_all = link->backlog_size == 0;
    pthread_mutex_unlock(&link->writing);
    return is_all;
}

void link_flush(struct link *link) {
    while (!link_catch_up(link) && !LOAD(link->is_broken)) {
        poll(&(struct pollfd){.fd = link->socket, .events = POLLOUT}, 1, -1);
    }
}

void link_tell(struct link *link, enum message type, const void *body, size_t size) {
    struct message_header header = {.type = type, .size = (u32)size};
    pthread_mutex_lock(&link->writing);
    add_to_backlog(link, &header, sizeof header);
    add_to_backlog(link, body, size);
    pthread_mutex_unlock(&link->writing);
    link_catch_up(link);
}

static struct bytes receive_answer(struct link *link, enum message type) {
    struct message_header header = {0};
    if (!receive_all(link, &header, sizeof header)) {
        return (struct bytes){0};
    }
    if (header.type != type) {
        _exit(TRACER_EXIT_BAD_MESSAGE);
    }
    struct bytes answer = {.start = allocate(header.size), .size = header.size};
    if (answer.size == 0 || !receive_all(link, answer.start, answer.size)) {
        free(answer.start);
        return (struct bytes){0};
    }
    return answer;
}

struct bytes link_ask(struct link *link, enum message type, const void *body, size_t size) {
    pthread_mutex_lock(&link->asking);
    link_tell(link, type, body, size);
    link_flush(link);
    struct bytes answer = receive_answer(link, type);
    pthread_mutex_unlock(&link->asking);
    return answer;
}

bool link_ask_into(struct link *link, enum message type, const void *body, size_t size, struct bytes answer) {
    struct bytes received = link_ask(link, type, body, size);
    if (received.start == NULL) {
        return false;
    }
    if (received.size != answer.size) {
        _exit(TRACER_EXIT_BAD_MESSAGE);
    }
    memcpy(answer.start, received.start, answer.size);
    free(received.start);
    return true;
}

void link_tell_trouble(struct link *link, const struct program_message *program, struct trouble trouble) {
    struct problem_message message = {.program = *program, .trouble = trouble};
    link_tell(link, MESSAGE_PROBLEM, &message, sizeof message);
}

void link_fail(struct link *link, struct failed_message failure) {
    link_tell(link, MESSAGE_FAILED, &failure, sizeof failure);
    link_flush(link);
    _exit(TRACER_EXIT_FAILED);
}
