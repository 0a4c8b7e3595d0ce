/* A task has started a thread or a process. */
#ifndef PROCESS_CLONE_H
#define PROCESS_CLONE_H

#include "tracer/process/session.h"

/* `event` is the parent's PTRACE_EVENT_CLONE, PTRACE_EVENT_FORK or PTRACE_EVENT_VFORK. */
void on_clone_stop(struct session *session, struct task *parent, int event);

/* A parent that is killed in the middle of a fork never reports its child. Let such children go on. */
void release_orphans(struct session *session);

#endif
