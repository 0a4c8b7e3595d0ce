/* The hook cannot see a call to its end if the call faults, if it is too long to start again at each signal, or if its
 * thread is killed. The tracer counts and logs such a call itself. A handler may repair a fault, so the record waits
 * until it is clear whether the call has returned. Owns each task's open call, whose state changes like this:
 *
 *   from        on                                   to
 *   RUNNING     a fault that the program gets        IN_HANDLER
 *   RUNNING     any stop outside the vDSO            closed: it has returned, with a result that we have not seen
 *   IN_HANDLER  the sigreturn to it                  RESUMING
 *   IN_HANDLER  its thread's end, or many syscalls   closed: it has never returned
 *   RESUMING    the next stop                        RUNNING if it is deferred, and otherwise closed */
#ifndef HOOKING_FAULTS_H
#define HOOKING_FAULTS_H

#include "tracer/patch/position.h"
#include "tracer/process/session.h"

/* A signal that the thread's own instruction has raised. */
bool is_stopped_by_fault(const struct task *task);

/* The thread is about to make the call at `position` again, without the hook. */
void open_call(struct session *session, struct task *task, const struct position *position);

/* The thread ends in the call at `position`. */
void record_unfinished_call(struct session *session, struct task *task, const struct position *position);

/* The call at `position` has been taken back for a handler, and is not to go through the hook again. */
void defer_call(struct session *session, struct task *task, const struct position *position);

/* The program is about to get the signal for a fault. */
void note_fault(struct task *task);

/* This must come first at each stop of the task. */
void follow_open_call(struct session *session, struct task *task);

/* Count and log the open call, if there is one, because we will see no more of it. */
void close_open_call(struct session *session, struct task *task);

/* getrandom marks its state as in use. The kernel may wipe such a state at any time, so we may too. */
enum { GETRANDOM_STATE_SIZE = 144 };
void wipe_random_state(int tid, const struct registers *at_start);

/* The thread is on its way from the hook to the real function. */
bool is_bypassing_hook(const struct task *task, const struct position *position);

/* True while a handler runs on top of an open call. The task must then stop at syscalls, to show its sigreturn. */
bool awaits_sigreturn(const struct session *session, const struct task *task);

#endif
