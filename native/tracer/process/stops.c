#include "tracer/process/stops.h"

#include "tracer/process/clone.h"
#include "tracer/process/exec.h"
#include "tracer/process/job_control.h"
#include "tracer/process/spaces.h"
#include "tracer/process/syscall_stops.h"
#include "tracer/target/sleeps.h"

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

static int request_to_resume(const struct session *session, const struct task *task) {
    if (is_group_stop(task->tracee.status)) {
        return PTRACE_LISTEN;
    }
    if (task->space == NULL || task->intent == INTENT_ATTACH) {
        return PTRACE_CONT;
    }
    FOR_EACH_FEATURE_WITH(feature, session, wants_syscall_stops) {
        if (feature->wants_syscall_stops(session, task)) {
            return PTRACE_SYSCALL;
        }
    }
    return PTRACE_CONT;
}

void let_run(struct session *session, struct task *task) {
    int status = task->tracee.status;
    mark_running(task);
    if (has_moved_on(&task->tracee)) {
        return;
    }
    if (task->tracee.pid == session->root_pid && event_of(status) == PTRACE_EVENT_STOP) {
        mirror_job_control(session, is_group_stop(status));
    }
    avoid_forbidden_restart(&task->tracee);
    if (!task->tracee.is_dead) {
        ptrace(request_to_resume(session, task), task->tracee.tid, 0, signal_of(status));
    }
}

void resume(struct session *session, struct task *task) {
    bool must_stop = must_stay_stopped(task) && !has_moved_on(&task->tracee);
    if (must_stop && event_of(task->tracee.status) == PTRACE_EVENT_STOP) {
        mark_held(task);
        return;
    }
    if (must_stop) {
        ptrace(PTRACE_INTERRUPT, task->tracee.tid, 0, 0);
    }
    let_run(session, task);
}

void remove_task(struct session *session, struct task *task) {
    struct syscall_outcome outcome = {.ending = SYSCALL_RESULT_IS_UNKNOWN};
    if (is_exiting(task)) {
        outcome.ending = SYSCALL_NEVER_RETURNS;
    }
    CALL_FEATURES(on_program_end, session, task);
    close_syscall(session, task, outcome);
    leave_space(session, task);
    delete_task(&session->tasks, task);
}

void detach_if_unwanted(struct session *session, struct task *task) {
    /* A child that shares its parent's address space stays until it has one of its own. */
    if (session->context.settings.leaves_children && task->space != NULL &&
        task->space->program.pid != session->root_pid) {
        ask_for_detach(task);
        session->has_unwanted_tasks = true;
    }
}

struct wait_event next_event(struct session *session, int tid, bool may_block) {
    struct wait_event event = wait_for_event(tid, may_block);
    if (event.may_have_ended) {
        CALL_FEATURES(on_zombie, session, event.tid);
    }
    return collect_event(event);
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

void attend(struct session *session) {
    struct wait_event event = next_event(session, ANY_TRACEE, true);
    if (event.tid > 0) {
        on_event(session, event);
    } else if (event.is_no_tracee) {
        while (first_task(&session->tasks) != NULL) {
            remove_task(session, first_task(&session->tasks));
        }
    }
}

bool attend_to(struct session *session, int tid) {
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

bool attend_to_any(struct session *session) {
    return attend_to(session, ANY_TRACEE);
}
