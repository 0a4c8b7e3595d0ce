/* Take over a running process: seize its threads, stop them, let the features act, and let it go on. */
#ifndef PROCESS_ATTACH_H
#define PROCESS_ATTACH_H

#include "tracer/process/session.h"

/* Once, before the first. */
void prepare_for_attaches(struct session *session);

/* Only this process is stopped meanwhile. Python is told how it went. */
void attach(struct session *session, int pid);

#endif
