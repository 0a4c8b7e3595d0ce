/* Make interval timers and POSIX timers follow a change of the clocks. Only a thread of their process can set them. */
#ifndef WARP_SIGNAL_TIMERS_H
#define WARP_SIGNAL_TIMERS_H

#include "tracer/warp/clocks.h"

/* Whether the process has one that a change has moved. Sets `thread` to the one that must set it anew, or to 0 if any
 * may. */
bool find_stale_timer(const struct session *session, int pid, int *thread);

/* Whether there is one that this task may set anew. */
bool has_stale_timers(const struct session *session, const struct task *task);

/* The task is at the stop of our interrupt. It is made to set them anew, and may then be at a syscall's entry. */
void rearm_stale_timers(struct session *session, struct task *task);

/* The warped time until the process's first one expires; END_OF_TIME if none will. */
i64 time_to_first_signal_timer(const struct session *session, int pid);

#endif
