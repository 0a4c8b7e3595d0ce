#include "tracer/process/stops.h"

#include <stdlib.h>

#include "common/memory.h"
#include "tracer/process/clone.h"
#include "tracer/process/exec.h"
#include "tracer/process/job_control.h"
#include "tracer/process/lifecycle.h"
#include "tracer/process/syscall_stops.h"

enum stop_kind {
    STOP_AT_EXEC,
    STOP_AT_CLONE,
    STOP_AT_VFORK_DONE,
    STOP_AT_EXIT,
    STOP_AT_SYSCALL,
    STOP_AT_SIGNAL,
    STOP_ONLY
};

static enum stop_kind kind_of_stop(int status) {
    int event = event_of(status);
    if (event == PTRACE_EVENT_EXEC) {
        return STOP_AT_EXEC;
    }
    if (event == PTRACE_EVENT_CLONE || event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK) {
        return STOP_AT_CLONE;
    }
    if (event == PTRACE_EVENT_VFORK_DONE) {
        return STOP_AT_VFORK_DONE;
    }
    if (event == PTRACE_EVENT_EXIT) {
        return STOP_AT_EXIT;
    }
    if (event == PTRACE_EVENT_SECCOMP || is_syscall_stop(status)) {
        return STOP_AT_SYSCALL;
    }
    if (signal_of(status) != 0) {
        return STOP_AT_SIGNAL;
    }
    return STOP_ONLY;
}

static void on_stop(struct session *session, struct task *task, int status) {
    task->tracee.status = status;
    task->tracee.is_dead = false;
    task->tracee.has_unseen_stop = false;
    enum stop_kind kind = kind_of_stop(status);
    if (kind != STOP_AT_EXEC) {
        CALL_FEATURES(on_stop, session, task);
    }
    switch (kind) {
    case STOP_AT_EXEC:
        on_exec_stop(session, task);
        break;
    case STOP_AT_CLONE:
        on_clone_stop(session, task, event_of(status));
        break;
    case STOP_AT_VFORK_DONE:
        task->vfork_child = 0;
        CALL_FEATURES(on_vfork_done, session, task);
        break;
    case STOP_AT_EXIT:
        mark_exiting(task);
        CALL_FEATURES(on_exit_stop, session, task);
        close_syscall(session, task, (struct syscall_outcome){.ending = SYSCALL_NEVER_RETURNS});
        break;
    case STOP_AT_SYSCALL:
        on_syscall_stop(session, task);
        break;
    case STOP_AT_SIGNAL:
        CALL_FEATURES(on_signal, session, task);
        break;
    case STOP_ONLY:
        break;
    }
    resume(session, task);
}

static void on_death(struct session *session, int tid, int status) {
    if (tid == session->root_pid && !session->root_has_ended) {
        session->root_status = status;
        session->root_has_ended = true;
        mirror_job_control(session, false);
    }
    struct task *task = find_task(&session->tasks, tid);
    if (task != NULL) {
        mark_exiting(task);
        remove_task(session, task);
    }
}

static void on_status(struct session *session, int tid, int status) {
    if (!WIFSTOPPED(status)) {
        on_death(session, tid, status);
        return;
    }
    struct task *task = find_task(&session->tasks, tid);
    if (task == NULL) {
        task = add_task(&session->tasks, tid);
        /* A new child waits until its parent has told us of it. Any other unknown task has taken over a leader's id. */
        if (event_of(status) == PTRACE_EVENT_STOP) {
            task->tracee.status = status;
            mark_held(task);
            return;
        }
    }
    on_stop(session, task, status);
}

/* An exec or a death may need Python, which we may have stopped along with the command. */
static bool may_need_python(int status) {
    return !WIFSTOPPED(status) || event_of(status) == PTRACE_EVENT_EXEC;
}

static void on_event(struct session *session, struct wait_event event) {
    bool wakes_parent = session->has_stopped_parent && may_need_python(event.status) && event.tid != session->root_pid;
    if (wakes_parent) {
        mirror_job_control(session, false);
    }
    on_status(session, event.tid, event.status);
    if (wakes_parent) {
        mirror_job_control(session, true);
    }
}

void handle_next_event(struct session *session) {
    struct wait_event event = next_event(session, ANY_TRACEE, true);
    if (event.tid > 0) {
        on_event(session, event);
    } else if (event.is_no_tracee) {
        while (first_task(&session->tasks) != NULL) {
            remove_task(session, first_task(&session->tasks));
        }
    }
}

bool handle_event_of(struct session *session, int tid) {
    struct wait_event event = next_event(session, tid, false);
    if (event.tid > 0) {
        on_event(session, event);
        return true;
    }
    /* The kernel does not report that a thread which execs has given up its id. */
    struct task *task = NULL;
    if (event.is_no_tracee && tid != ANY_TRACEE) {
        task = find_task(&session->tasks, tid);
    }
    if (task != NULL) {
        remove_task(session, task);
    }
    return task != NULL;
}

bool handle_any_event(struct session *session) {
    return handle_event_of(session, ANY_TRACEE);
}

/* The list has ids, because attending to one task can remove another. */
void give_each_task_a_turn(struct session *session) {
    int *tids = allocate((session->tasks.count + 1) * sizeof *tids);
    size_t count = 0;
    FOR_EACH_TASK (task, &session->tasks) {
        tids[count] = task->tracee.tid;
        count++;
    }
    for (size_t i = 0; i < count; i++) {
        struct wait_event event = next_event(session, tids[i], false);
        if (event.tid > 0) {
            on_event(session, event);
        }
    }
    free(tids);
}
