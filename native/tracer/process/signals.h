/* The tracer's own signals: those that it passes on to the command, those that end a trace, and its tick.
 * Owns the one pointer by which the handler finds the session. */
#ifndef PROCESS_SIGNALS_H
#define PROCESS_SIGNALS_H

#include "tracer/process/session.h"

/* The first thing that the tracer does. Threads started from then on never get a signal. */
void block_all_signals(sigset_t *original_mask);

/* Install the handlers, and unblock the signals in the calling thread alone. Every signal interrupts a wait.
 * The tick is a SIGALRM that comes every 20 ms, and at each order from Python, so no wait misses a flag for long. */
void take_signals(struct session *session);

/* Send the command a signal that Python has received. If there is no command, the signal may end the trace. */
void pass_signal(struct session *session, int number);

/* For a syscall that the kernel would restart for ever. Gives what `job` returns, or EINTR if a tick has cut it off. */
int run_until_tick(int (*job)(void *), void *argument);

/* In nanoseconds. A feature may make the ticks come more often for a while. */
enum { USUAL_TICK = 20 * MILLISECOND };
void set_tick(u64 period);

#endif
