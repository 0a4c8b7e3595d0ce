/* Calls that the hook could not see to their end, because they faulted or their thread was killed. The tracer counts
 * and logs those itself. A handler may repair a fault, so the record waits until it is clear whether the call has
 * returned. Owns each task's open call. */
#ifndef CONTROL_FAULTS_H
#define CONTROL_FAULTS_H

#include "tracer/control/session.h"
#include "tracer/patch/position.h"

/* A signal that the thread's own instruction has raised. */
bool is_stopped_by_fault(const struct task *task);

/* The thread is about to make the call at `position` again, without the hook. */
void open_call(struct session *session, struct task *task, const struct position *position);

/* The thread ends in the call at `position`. */
void record_unfinished_call(struct session *session, struct task *task, const struct position *position);

/* At each stop of the task, first. */
void follow_open_call(struct session *session, struct task *task);

/* We will see no more of it. */
void close_open_call(struct session *session, struct task *task);

/* getrandom marks its state as in use. The kernel may wipe such a state at any time, so we may too. */
enum { GETRANDOM_STATE_SIZE = 144 };
void wipe_random_state(int tid, const struct registers *at_start);

/* To see a handler's sigreturn. */
static inline bool needs_syscall_stops(const struct task *task) {
    return task->open_call.state == CALL_IS_IN_HANDLER;
}

#endif
