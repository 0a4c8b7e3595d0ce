#include "tracer/uring/table.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "tracer/uring/description.h"

/* The end of a ring cannot always be seen, so without a limit a program could grow the list for ever. */
enum { MOST_URINGS = 4096 };

struct uring **first_uring(const struct session *session) {
    static const struct state_key key = {.size = sizeof(struct uring *)};
    return (struct uring **)state_of_feature(session->states, &key);
}

struct uring *find_uring(struct session *session, u64 identity) {
    for (struct uring **link = first_uring(session); *link != NULL; link = &(*link)->next) {
        struct uring *ring = *link;
        if (ring->identity == identity) {
            *link = ring->next;
            ring->next = *first_uring(session);
            *first_uring(session) = ring;
            return ring;
        }
    }
    return NULL;
}

const struct task *thread_of(const struct session *session, int pid) {
    /* The newest comes first, so a leader that has ended before its threads is not chosen. */
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->tracee.pid == pid && task->space != NULL) {
            return task;
        }
    }
    return NULL;
}

void report_uncounted(struct session *session, int pid) {
    const struct task *task = thread_of(session, pid);
    if (task != NULL) {
        report_problem(session, task->space, PROBLEM_POLLED_RING);
    }
}

static void stop_counting(struct session *session, const struct uring *ring) {
    if (is_polled(ring) && !ring->is_counted_to_end) {
        report_uncounted(session, ring->pid);
    }
}

void delete_uring(struct session *session, struct uring *ring) {
    struct uring **link = first_uring(session);
    while (*link != ring) {
        link = &(*link)->next;
    }
    *link = ring->next;
    stop_counting(session, ring);
    free(ring);
}

static void make_room(struct session *session) {
    int count = 0;
    FOR_EACH_URING (ring, session) {
        count++;
        if (count == MOST_URINGS) {
            delete_uring(session, ring);
            return;
        }
    }
}

struct uring *add_uring(struct session *session, const struct uring_handle *handle) {
    struct uring *former = find_uring(session, handle->identity);
    if (former != NULL) {
        delete_uring(session, former);
    }
    make_room(session);
    struct uring *ring = allocate(sizeof *ring);
    ring->identity = handle->identity;
    ring->pid = handle->pid;
    ring->descriptor = handle->descriptor;
    /* On every kernel the head is the first word of the area. */
    ring->parameters = (struct uring_parameters){.entries = 1, .flags = URING_HAS_NO_ARRAY};
    ring->next = *first_uring(session);
    *first_uring(session) = ring;
    return ring;
}

/* 0 if there is none. */
static int find_heir(const struct session *session, const struct uring *ring) {
    FOR_EACH_TASK (task, &session->tasks) {
        int pid = task->tracee.pid;
        struct uring_handle handle = {
            .tid = pid, .pid = pid, .descriptor = ring->descriptor, .identity = ring->identity};
        if (task->tracee.tid == pid && pid != ring->pid && names_its_ring(&handle)) {
            return pid;
        }
    }
    return 0;
}

void release_uring(struct session *session, struct uring *ring) {
    int heir = find_heir(session, ring);
    if (heir == 0) {
        delete_uring(session, ring);
        return;
    }
    ring->pid = heir;
    ring->is_closed = false;
    memset(ring->mappings, 0, sizeof ring->mappings);
}

struct uring_access access_to(const struct session *session, const struct uring *ring, const struct task *near) {
    if (near == NULL || near->tracee.pid != ring->pid) {
        near = thread_of(session, ring->pid);
    }
    int tid = ring->pid;
    if (near != NULL) {
        tid = near->tracee.tid;
    }
    return (struct uring_access){
        .mapped_by = tid,
        .mappings = ring->mappings,
        .handle = {.tid = tid, .pid = ring->pid, .descriptor = ring->descriptor, .identity = ring->identity},
    };
}

bool read_head(const struct uring *ring, const struct uring_access *access, u32 *head) {
    if (read_uring_head(&ring->parameters, access, head)) {
        return true;
    }
    struct uring_description description = describe_uring(&access->handle);
    *head = description.head;
    return description.has_head;
}
