/* How a task gets an address space, by exec, attach or clone, and how it leaves one. Owns the spaces. */
#ifndef PROCESS_SPACES_H
#define PROCESS_SPACES_H

#include "tracer/process/session.h"

/* One that is not hooked yet, for a task that has just been attached to or has run a new program. */
void enter_new_space(struct task *task);

void join_space(struct task *task, struct space *space);

/* `threads` are those that have already run. A problem stays with the space, for the caller to report. */
void hook_space(struct session *session, struct task *task, struct thread_list threads, bool can_try_again);

/* Report, once, if the hook is no longer in place. */
void check_space(struct session *session, const struct task *task);

/* The same for all, now and then, as an exec leaves no chance to look. Their time namespaces are looked at too. */
void check_spaces(struct session *session);

/* Its counts are harvested now, and with the last task its address space's. */
void leave_space(struct session *session, struct task *task);

/* At its `event`: whether it will sleep while its new child runs in its memory. */
bool is_in_vfork(const struct task *parent, int event);

/* Both are stopped, at the parent's `event`. */
void adopt_child(struct session *session, struct task *parent, struct task *child, int event);

/* Its child has had its thread pointer and stack meanwhile. */
void wake_from_vfork(struct task *task);

#endif
