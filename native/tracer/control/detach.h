/* Restore every process that is still running, let it go, and harvest its counts. */
#ifndef CONTROL_DETACH_H
#define CONTROL_DETACH_H

#include "tracer/control/session.h"

void detach(struct session *session);

#endif
