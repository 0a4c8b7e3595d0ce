/* The tracer's own signals: those that it passes on to the command, those that end a trace, and its tick.
 * Owns the one pointer by which the handler finds the session. */
#ifndef PROCESS_SIGNALS_H
#define PROCESS_SIGNALS_H

#include "tracer/process/session.h"

/* The first thing that the tracer does. Threads started from then on never get a signal. */
void block_all_signals(sigset_t *original_mask);

/* For the calling thread alone. No handler restarts a wait, and the tick bounds how long one can miss a flag.
 * An order from Python brings a tick at once. */
void take_signals(struct session *session);

/* One that Python has got. Without a command to give it to, it may end the trace. */
void pass_signal(struct session *session, int number);

/* For a syscall that the kernel would restart for ever. Gives what `job` returns, or EINTR if a tick has cut it off. */
int run_until_tick(int (*job)(void *), void *argument);

#endif
