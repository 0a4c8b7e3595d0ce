/* The operations behind io_uring_enter. Follows the syscalls that make, map, name, resize and end a ring. */
#ifndef URING_FEATURE_H
#define URING_FEATURE_H

#include "tracer/process/session.h"

/* On an attach. */
void find_polled_urings(struct session *session, struct task *task);

/* At the start of any syscall, which is in task->syscall. */
void watch_urings_before_syscall(struct session *session, struct task *task);

/* After any syscall that has returned. */
void watch_urings_after_syscall(struct session *session, struct task *task, i64 result);

/* At a thread's exit stop, while its memory is still there and its last syscall still open. */
void watch_urings_at_exit(struct session *session, struct task *task);

/* From time to time, and before a detach: count what the polling threads have taken. */
void count_polled_operations(struct session *session);

/* When its leader ends or execs. */
void forget_urings_of(struct session *session, int pid);

#endif
