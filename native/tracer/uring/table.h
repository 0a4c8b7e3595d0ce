/* What is known of each io_uring. Owns the session's list of them, which has the latest used first. */
#ifndef URING_TABLE_H
#define URING_TABLE_H

#include "tracer/process/session.h"
#include "tracer/target/uring_queue.h"

struct uring {
    struct uring *next;
    u64 identity;
    int pid;        /* the process that `mappings` and `descriptor` belong to */
    int descriptor; /* the last one known, which may since have come to mean something else; -1 if it never had one */
    bool is_closed;
    bool has_layout; /* we saw its set-up. Otherwise `parameters` only find the head, and say whether it is polled */
    struct uring_parameters parameters;
    struct uring_mapping mappings[URING_AREAS];

    /* Who last read the queue so as to submit it. Two threads that read the same head contest it. */
    int claimed_by;
    u32 claimed_head;
    u64 claims;
    u64 contests;

    /* Of a polled ring. */
    u32 counted_head;
    u64 counted_at;
    bool is_counted_to_end; /* the last count came just before the program, or the trace, let go of it */
};

/* Where the list starts. */
struct uring **first_uring(const struct session *session);

/* The body must not add, find or delete a ring. */
#define FOR_EACH_URING(each, session) \
    for (struct uring * (each) = *first_uring(session); (each) != NULL; (each) = (each)->next)

/* NULL if there is none. */
struct uring *find_uring(struct session *session, u64 identity);

/* Without a layout. It replaces any ring of that identity, and the least used one if there are too many. */
struct uring *add_uring(struct session *session, const struct uring_handle *handle);

void delete_uring(struct session *session, struct uring *ring);

/* Its process has let go of it. It passes to a process that has inherited the descriptor, or else is deleted. */
void release_uring(struct session *session, struct uring *ring);

/* Any thread of the process; NULL if none is traced. */
const struct task *thread_of(const struct session *session, int pid);

/* `near` is a thread that may belong to the ring's process, which saves the search for one. It may be NULL. */
struct uring_access access_to(const struct session *session, const struct uring *ring, const struct task *near);

/* By its memory, or else by its description. */
bool read_head(const struct uring *ring, const struct uring_access *access, u32 *head);

/* Operations of the process's polled rings are missing from the counts. */
void report_uncounted(struct session *session, int pid);

static inline bool is_polled(const struct uring *ring) {
    return (ring->parameters.flags & URING_IS_POLLED) != 0;
}

#endif
