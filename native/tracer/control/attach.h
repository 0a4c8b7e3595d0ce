/* Take over a running process: seize its threads, stop them, hook it, and let it go on. */
#ifndef CONTROL_ATTACH_H
#define CONTROL_ATTACH_H

#include "tracer/control/session.h"

/* Once, before the first. */
void prepare_for_attaches(struct session *session);

/* Only this process is stopped meanwhile. Python is told how it went. */
void attach(struct session *session, int pid);

#endif
