/* Run one thread from stop to stop, behind the main loop's back.
 *
 * Each stop is only looked at, and stays on the kernel's queue: should the tracer be killed, the thread then still gets
 * the signal that it stopped for. A function that returns false has set is_dead. Then the main loop will hear of the
 * thread's death, or of an exec by another thread under its id, and until then the thread must not be resumed. */
#ifndef TARGET_STEP_H
#define TARGET_STEP_H

#include "tracer/target/tracee.h"

/* `request` is PTRACE_CONT or PTRACE_SYSCALL, and `signal` is delivered unless it is 0. The wait relies on the tracer's
 * tick to notice a death that the kernel does not report yet. */
bool run_to_next_stop(struct tracee *tracee, int request, int signal);

/* The second half of that, for a thread that has been resumed. It does not set is_dead. */
bool wait_for_stop(struct tracee *tracee);

/* Bring the thread to where signals are delivered: there no syscall is under way, and an interrupted one restarts.
 * `signal` is what it gets on leaving its present stop. */
bool settle(struct tracee *tracee, int signal);

/* Take the present stop off the queue. That drops its signal, and the main loop does not see it again. */
void collect_stop(const struct tracee *tracee);

#endif
