#include "tracer/process/lifecycle.h"

#include "tracer/process/job_control.h"
#include "tracer/process/spaces.h"
#include "tracer/process/syscall_stops.h"
#include "tracer/target/sleeps.h"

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
    if ((must_stop || task->is_paused) && event_of(task->tracee.status) == PTRACE_EVENT_STOP) {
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
