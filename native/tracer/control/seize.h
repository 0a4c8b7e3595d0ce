/* Become the tracer of every thread of a running process, while they come and go, and exec. */
#ifndef CONTROL_SEIZE_H
#define CONTROL_SEIZE_H

#include "tracer/control/session.h"

/* Leaves the session frozen, with every task in an address space that is not hooked yet.
 * Fails the trace if the process cannot be seized. */
void seize_and_freeze(struct session *session, int pid);

#endif
