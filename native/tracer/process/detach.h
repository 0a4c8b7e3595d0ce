/* Restore every process that is still running, let it go, and harvest its counts. */
#ifndef PROCESS_DETACH_H
#define PROCESS_DETACH_H

#include "tracer/process/session.h"

void detach(struct session *session);

/* Only those that must rest, which are whole address spaces. */
void detach_resting_tasks(struct session *session);

/* Let go of the tasks that were not stopped at the detach, and have stopped since. Those that are left go with us. */
void release_stragglers(void);

#endif
