/* The steps that every handler of a stop shares: wait for a task, let it go on, or forget it. */
#ifndef PROCESS_LIFECYCLE_H
#define PROCESS_LIFECYCLE_H

#include "tracer/process/session.h"
#include "tracer/target/wait.h"

/* Get an event, and leave it to the caller. Features get to see a zombie before it is collected. */
struct wait_event next_event(struct session *session, int tid, bool may_block);

/* Where only one process is to be traced, ask for the detach of a task that belongs to another. */
void detach_if_unwanted(struct session *session, struct task *task);

/* A task that must stay stopped is held if it is at a PTRACE_EVENT_STOP, and is otherwise made to come to one. */
void resume(struct session *session, struct task *task);

/* Let it go on, whatever we intend for it. */
void let_run(struct session *session, struct task *task);

/* Forget a task that has ended, or is no longer traced. */
void remove_task(struct session *session, struct task *task);

#endif
