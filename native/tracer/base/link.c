#include "tracer/base/link.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tracer/base/memory.h"

void link_open(struct link *link, int socket) {
    link->socket = socket;
    link->is_broken = false;
    pthread_mutex_init(&link->writing, NULL);
    pthread_mutex_init(&link->asking, NULL);
    fcntl(socket, F_SETFD, FD_CLOEXEC);
}

/* What a send or a receive has moved; 0 after a signal, and once the link is broken. */
static size_t progress_of(struct link *link, ssize_t moved) {
    if (moved > 0) {
        return moved;
    }
    if (moved == 0 || errno != EINTR) {
        STORE(link->is_broken, true);
    }
    return 0;
}

static void send_all(struct link *link, const u8 *bytes, size_t size) {
    size_t done = 0;
    while (done < size && !LOAD(link->is_broken)) {
        done += progress_of(link, send(link->socket, bytes + done, size - done, MSG_NOSIGNAL));
    }
}

static bool receive_all(struct link *link, void *bytes, size_t size) {
    size_t done = 0;
    while (done < size && !LOAD(link->is_broken)) {
        done += progress_of(link, read(link->socket, (u8 *)bytes + done, size - done));
    }
    return done == size;
}

void link_tell(struct link *link, enum message type, const void *body, size_t size) {
    struct message_header header = {.type = type, .size = (u32)size};
    u8 *message = allocate(sizeof header + size);
    memcpy(message, &header, sizeof header);
    if (size > 0) {
        memcpy(message + sizeof header, body, size);
    }
    pthread_mutex_lock(&link->writing);
    send_all(link, message, sizeof header + size);
    pthread_mutex_unlock(&link->writing);
    free(message);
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
    _exit(TRACER_EXIT_FAILED);
}
