/* What to do at each ptrace stop, and how a task goes on from one. */
#ifndef PROCESS_STOPS_H
#define PROCESS_STOPS_H

#include "tracer/process/session.h"

/* Deal with one stop or death, or return at the next tick. */
void attend(struct session *session);

/* The same without waiting, for one task or any. Both return whether there was something. */
bool attend_to(struct session *session, int tid);
bool attend_to_any(struct session *session);

/* Where only one process is to be traced, a task of another must rest until it is let go. */
void hold_if_unwanted(struct session *session, struct task *task);

/* A task that must rest stays stopped if it is at rest, and is otherwise asked to stop again. */
void resume(struct session *session, struct task *task);

/* Harvest and forget tasks that have ended, or are no longer traced. */
void remove_task(struct session *session, struct task *task);
void remove_all_tasks(struct session *session);

/* A parent that is killed in the middle of a fork never reports its child. Let such children go on. */
void release_orphans(struct session *session);

#endif
