/* The hook of one address space, from its installation to its removal. */
#ifndef HOOKING_SPACES_H
#define HOOKING_SPACES_H

#include "tracer/process/session.h"

/* At an attach, `threads` lists the process's threads, and at an exec it is empty. If there is a problem, it is stored
 * in the space for the caller to report. */
void hook_space(struct session *session, struct task *task, struct thread_list threads, bool can_try_again);

/* The child has a copy of its parent's hook, and shares its arena. */
void adopt_forked_hook(struct session *session, struct task *child, struct space *original);

/* Report, once, if the hook is no longer in place. */
void check_hook_of(struct session *session, const struct task *task);

/* The same for all. An exec leaves nothing to look at, so this is done now and then. */
void check_all_hooks(struct session *session);

/* Take the tasks that must stay stopped out of the hook, and remove it from their address spaces. */
void unhook_chosen_tasks(struct session *session);

#endif
