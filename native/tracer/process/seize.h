/* Become the tracer of every thread of a running process, while they come and go, and exec. */
#ifndef PROCESS_SEIZE_H
#define PROCESS_SEIZE_H

#include "tracer/process/session.h"

/* Its tasks are then joining and frozen, each in an address space that is not hooked yet. If it cannot be seized,
 * `failure` says why, and the tasks that must rest are still to be let go. */
bool seize_and_freeze(struct session *session, int pid, struct failed_message *failure);

#endif
