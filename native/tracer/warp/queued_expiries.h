/* Setting a POSIX timer discards its queued signal, with the overruns that this stands for. So before a timer is set
 * anew, that signal is taken from the queue and counted. */
#ifndef WARP_QUEUED_EXPIRIES_H
#define WARP_QUEUED_EXPIRIES_H

#include "tracer/target/inject.h"
#include "tracer/warp/timer_table.h"

/* Adds to `undelivered` in each periodic timer whose signal of that number is next in line for the task. */
void take_queued_expiries(struct session *session, const struct task *task, struct injection *injection, int signal);

#endif
