/* Stop every task, to attach or to detach. The session is holding afterwards. */
#ifndef CONTROL_FREEZE_H
#define CONTROL_FREEZE_H

#include "tracer/control/session.h"

/* Whether all stopped in time. One that has not is in the kernel, and stops before it runs again. */
bool freeze(struct session *session);

/* The same, and each is at a stop from which a syscall can be injected: none for a signal or an event. */
bool freeze_cleanly(struct session *session);

#endif
