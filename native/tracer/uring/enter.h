/* What one io_uring_enter submits. The queue is read before it, as afterwards the program may use the entries again,
 * and that reading is believed only if the head then moves as it should. Owns each task's uring_thread. */
#ifndef URING_ENTER_H
#define URING_ENTER_H

#include "tracer/uring/table.h"

void before_uring_enter(struct session *session, struct task *task);
void after_uring_enter(struct session *session, struct task *task, i64 result);

/* Records what the kernel has taken from a thread that ends inside io_uring_enter. */
void record_taken_operations(struct session *session, struct task *task);

/* A thread can name a ring by an index of its own in the place of a descriptor. An identity of 0 is unknown. */
void set_registered_uring(struct task *task, u32 index, u64 identity);

/* Its program has ended. */
void forget_uring_thread(struct task *task);

/* NULL if it is unknown. */
struct uring *registered_uring(struct session *session, const struct task *task, u32 index);

#endif
