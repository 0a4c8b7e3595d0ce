/* Syscall and seccomp stops: for --all, and for the calls made in the place of a hidden vDSO.
 * Owns each task's syscall under way. */
#ifndef PROCESS_SYSCALL_STOPS_H
#define PROCESS_SYSCALL_STOPS_H

#include "tracer/process/session.h"

/* What our seccomp filter returns for a vsyscall, beside SECCOMP_RET_TRACE. */
enum { VSYSCALL_FILTER_DATA = 0x7673 };

void on_syscall_stop(struct session *session, struct task *task);

/* We begin to stop at syscalls only once the command runs, but strace shows the execve that starts it. */
void note_first_exec(const struct session *session, struct task *task);

/* Both do nothing unless a syscall is under way. */
void finish_syscall(struct session *session, struct task *task, i64 result);
void abandon_syscall(struct session *session, struct task *task, bool never_returns);

#endif
