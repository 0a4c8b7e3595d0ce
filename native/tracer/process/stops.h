/* Wait for ptrace stops and deaths, hand each to its handler, and let the task go on. */
#ifndef PROCESS_STOPS_H
#define PROCESS_STOPS_H

#include "tracer/process/session.h"
#include "tracer/target/wait.h"

/* Deal with one stop or death, or return at the next tick. */
void attend(struct session *session);

/* The same without waiting, for one task or any. Both return whether there was something. */
bool attend_to(struct session *session, int tid);
bool attend_to_any(struct session *session);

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
