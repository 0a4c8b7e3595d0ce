/* Let go of processes that are still running, once the features have undone their changes. */
#ifndef PROCESS_DETACH_H
#define PROCESS_DETACH_H

#include "tracer/process/session.h"

void detach(struct session *session);

/* Only the tasks that must stay stopped, which make up whole address spaces. */
void detach_chosen_tasks(struct session *session);

/* Let go of the tasks that had not stopped at the detach, and have since. The kernel frees the rest when we end. */
void release_stragglers(void);

/* Kill every process, and wait until they have ended. */
void kill_all(struct session *session);

#endif
