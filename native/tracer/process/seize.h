/* Become the tracer of every thread of a running process, while they come and go, and exec. */
#ifndef PROCESS_SEIZE_H
#define PROCESS_SEIZE_H

#include "tracer/process/session.h"

/* Afterwards its tasks have INTENT_ATTACH, are frozen, and have an address space. If the process cannot be seized,
 * `failure` says why, and the caller must still let go of those tasks. */
bool seize_and_freeze(struct session *session, int pid, struct failed_message *failure);

#endif
