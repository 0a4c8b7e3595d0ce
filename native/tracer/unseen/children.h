/* Notices the tasks that ptrace does not report, because they were cloned with CLONE_UNTRACED.
 *
 * While such a child exists, it is in its parent's list of children. Once the parent has waited for it, the kernel has
 * added its page faults to the parent's total for reaped children. We see every traced child end, so we know how large
 * that total may be. Every child takes at least one fault, so a larger total proves a child that we never saw. */
#ifndef UNSEEN_CHILDREN_H
#define UNSEEN_CHILDREN_H

#include "tracer/process/session.h"

/* Call it once every process is watched. Their earlier children are not held against them. */
void begin_census(struct session *session);

void census_on_birth(const struct session *session, struct task *child);
void census_on_exit_stop(struct session *session, struct task *task);
void census_on_syscall(struct session *session, const struct task *task, const struct name *name);

/* Call it before the zombie is collected. */
void census_on_death(struct session *session, int tid);

/* The first looks only at the children of main threads, which is quick. The second looks at every thread. */
void take_quick_census(struct session *session);
void take_full_census(struct session *session);

#endif
