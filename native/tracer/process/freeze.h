/* Stop the tasks that are to be attached to or detached from. The others are attended to meanwhile. */
#ifndef PROCESS_FREEZE_H
#define PROCESS_FREEZE_H

#include "tracer/process/session.h"

/* Each task that is held afterwards has no syscall under way, and no signal that waits to be delivered. A task that is
 * not held is ending, or sleeps in vfork, or has not stopped in time. That last kind is in the kernel, and will stop
 * before it runs again. Returns false if there is one. */
bool freeze(struct session *session);

/* It will run no instruction of the program's until we let it. */
bool is_at_rest(const struct session *session, const struct task *task);

#endif
