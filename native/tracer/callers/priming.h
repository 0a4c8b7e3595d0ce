/* At an attach, tell the hook what it may read. Then it can copy all that a walk needs from a thread's first call on,
 * though no thread waits for the tracer. */
#ifndef CALLERS_PRIMING_H
#define CALLERS_PRIMING_H

#include "tracer/process/session.h"

/* Keeps an ORDER_KIND_DESCRIBE for the attach that follows it. */
bool take_description(struct session *session, struct order order);

/* The threads of the task's address space are stopped. */
void prime_space(struct session *session, struct task *task);

#endif
