/* Rings with a polling thread, which takes operations without a syscall. They are counted by how far the head moves.
 * Owns those members of a ring. */
#ifndef URING_POLLED_H
#define URING_POLLED_H

#include "tracer/uring/table.h"

/* The ring of a descriptor, which is added if it is new to us; NULL if the descriptor is not a ring's. */
struct uring *meet_uring(struct session *session, const struct task *task, int descriptor);

/* Counts what was taken since the last time; nothing for another kind of ring. `near` is as for access_to().
 * `may_be_last` says that the ring may be out of reach afterwards. */
void count_polled(struct session *session, struct uring *ring, const struct task *near, bool may_be_last);

#endif
