/* With --skip-idle: when every thread sleeps, and nothing outside the tree can wake one, jump to the first deadline. */
#ifndef WARP_IDLE_H
#define WARP_IDLE_H

#include "tracer/process/session.h"

/* At each stop, and at each turn. */
void note_activity(const struct session *session);
void skip_if_idle(struct session *session);

#endif
