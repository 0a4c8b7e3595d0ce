/* How a task gets an address space, and how it leaves one. Owns the spaces. */
#ifndef PROCESS_SPACES_H
#define PROCESS_SPACES_H

#include "tracer/process/session.h"

/* For a task that has just been attached to, or has run a new program. */
void enter_new_space(struct session *session, struct task *task);

/* For the child of a fork. All that features keep in the original is copied too, for them to correct. */
void enter_copy_of_space(struct task *task, const struct space *original);

void join_space(struct task *task, struct space *space);
void leave_space(struct session *session, struct task *task);

#endif
