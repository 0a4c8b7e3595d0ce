/* What to do at each ptrace stop, and how a task goes on from one. */
#ifndef CONTROL_STOPS_H
#define CONTROL_STOPS_H

#include "tracer/control/session.h"

/* Deal with one stop or death, or return at the next tick. */
void attend(struct session *session);

/* While the session is holding, the task only counts as held. */
void resume(struct session *session, struct task *task);

/* Harvest and forget tasks that have ended, or are no longer traced. */
void remove_task(struct session *session, struct task *task);
void remove_all_tasks(struct session *session);

/* A parent that is killed in the middle of a fork never reports its child. Let such children go on. */
void release_orphans(struct session *session);

/* Give a task an address space that is not hooked, and report why. */
void leave_unhooked(struct session *session, struct task *task, enum problem problem);

#endif
