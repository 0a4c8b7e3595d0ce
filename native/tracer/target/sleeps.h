/* Keep a stop from killing a sleeping thread. sleeps_x86_64.c or sleeps_aarch64.c defines it.
 *
 * A timed sleep that a stop has interrupted goes on by calling restart_syscall. An untraced program may never call
 * that, so its seccomp filter need not allow it. */
#ifndef TARGET_SLEEPS_H
#define TARGET_SLEEPS_H

#include "tracer/target/tracee.h"

/* With this result, the kernel repeats the interrupted syscall itself, or gives EINTR if a handler runs. */
enum { REPEAT_UNLESS_HANDLED = -514, GO_ON_BY_RESTART_SYSCALL = -516 };

/* Call this before the thread leaves a stop. If its filters are seen to forbid restart_syscall, the thread repeats
 * its own syscall instead, and a relative timeout then begins again. */
void avoid_forbidden_restart(struct tracee *tracee);

/* At a signal's stop or an interrupt's. If that has made a wait such as epoll_wait fail with EINTR, and the wait has no
 * timeout that would begin again, it is repeated unless a handler runs. */
void repeat_endless_wait(int tid);

#endif
