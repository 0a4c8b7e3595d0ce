/* Decode syscall and seccomp stops, and tell the features. Owns each task's syscall. */
#ifndef PROCESS_SYSCALL_STOPS_H
#define PROCESS_SYSCALL_STOPS_H

#include "tracer/process/session.h"

void on_syscall_stop(struct session *session, struct task *task);

/* We stop at syscalls only once the command runs, so we have missed the entry of the execve that starts it. */
void open_first_exec(struct session *session, struct task *task);

/* At a filter's stop, for a feature that will ask to stop at this syscall's exit. */
void open_filtered_syscall(struct task *task, const struct syscall *syscall);

/* It does nothing unless a syscall is open. */
void close_syscall(struct session *session, struct task *task, struct syscall_outcome outcome);

#endif
