/* Stop the tasks that must rest, to attach or to detach, and let them go on. The others are attended to meanwhile. */
#ifndef PROCESS_FREEZE_H
#define PROCESS_FREEZE_H

#include "tracer/process/session.h"

/* Each task that is held afterwards has no syscall under way and no signal in hand. One that is not is ending, sleeps
 * in vfork, or has not stopped in time: it is in the kernel, and stops before it runs again. Returns false if there is
 * one of the last kind. */
bool freeze(struct session *session);

void thaw(struct session *session);

/* It will run no instruction of the program's until we let it. */
bool is_at_rest(const struct session *session, const struct task *task);

#endif
