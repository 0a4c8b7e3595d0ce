/* Who has made the call or the syscall at which a task is stopped. Both are 0 unless the mode unwinds and the task's
 * address space is hooked. */
#ifndef COUNTING_ORIGINS_H
#define COUNTING_ORIGINS_H

#include "tracer/collect/outside_walk.h"
#include "tracer/process/session.h"

/* `registers` are those of the function's first instruction. */
struct origin origin_of_call(struct session *session, const struct task *task, struct registers registers);

struct origin origin_of_syscall(struct session *session, const struct task *task);

#endif
