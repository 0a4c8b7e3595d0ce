/* The operations behind io_uring_enter. Owns the session's list of rings, and each task's submission. */
#ifndef CONTROL_URING_H
#define CONTROL_URING_H

#include "tracer/control/session.h"

/* The same on every ABI. */
enum { NR_URING_SETUP = 425, NR_URING_ENTER, NR_URING_REGISTER };

/* On an attach. */
void find_polled_urings(struct session *session, struct task *task);

/* At the start of any syscall, which is in task->syscall. */
void watch_urings_before_syscall(struct session *session, struct task *task);

/* After any syscall that has returned. */
void watch_urings_after_syscall(struct session *session, struct task *task, i64 result);

/* Count what the polling threads have taken since the last time. */
void count_polled_operations(struct session *session);

/* Our mapping would keep a ring alive. */
void forget_urings_of(struct session *session, int pid);

#endif
