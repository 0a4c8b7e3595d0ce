/* Take over a running process: seize its threads, stop them, hook it, and let it go on. */
#ifndef CONTROL_ATTACH_H
#define CONTROL_ATTACH_H

#include "tracer/control/session.h"

/* Fails the trace if the process cannot be seized. */
void attach(struct session *session, int pid);

#endif
