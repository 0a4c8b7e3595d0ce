/* Translate the settings of interval timers, POSIX timers and timerfds, on their way to the kernel and back. */
#ifndef WARP_TIMERS_H
#define WARP_TIMERS_H

#include "tracer/warp/call.h"

void translate_timer(struct call *call);

/* At timer_create and timer_delete. Only the former says which clock a timer is on. */
void note_new_timer(struct call *call);
void note_deleted_timer(struct call *call);

/* At timerfd_create, for a process that will not let us read its descriptors. */
void note_new_timerfd(struct call *call);

#endif
