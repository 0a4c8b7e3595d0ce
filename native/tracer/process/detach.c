#include "tracer/process/detach.h"

#include "tracer/process/freeze.h"
#include "tracer/process/lifecycle.h"
#include "tracer/process/stops.h"
#include "tracer/target/sleeps.h"

void release_stragglers(void) {
    int status = 0;
    for (int tid = waitpid(-1, &status, __WALL | WNOHANG); tid > 0; tid = waitpid(-1, &status, __WALL | WNOHANG)) {
        if (WIFSTOPPED(status)) {
            ptrace(PTRACE_DETACH, tid, 0, signal_of(status));
        }
    }
}

void detach_chosen_tasks(struct session *session) {
    freeze(session);
    CALL_FEATURES(before_detach, session);
    FOR_EACH_TASK (task, &session->tasks) {
        if (must_stay_stopped(task) && is_held(task)) {
            avoid_forbidden_restart(&task->tracee);
            ptrace(PTRACE_DETACH, task->tracee.tid, 0, 0);
        }
    }
    struct task *next = NULL;
    for (struct task *task = first_task(&session->tasks); task != NULL; task = next) {
        next = next_task(task);
        if (must_stay_stopped(task)) {
            remove_task(session, task);
        }
    }
    session->has_unwanted_tasks = false;
}

/* A child that is born meanwhile is met in a later round. */
void kill_all(struct session *session) {
    session->is_leaving = true;
    while (first_task(&session->tasks) != NULL) {
        FOR_EACH_TASK (task, &session->tasks) {
            kill(task->tracee.tid, SIGKILL);
        }
        handle_next_event(session);
        while (handle_any_event(session)) {
        }
    }
}

/* NULL if no task has one. A parent goes before its children, so that it cannot keep us busy with new ones. */
static const struct task *oldest_task_with_space(const struct session *session) {
    const struct task *oldest = NULL;
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->space != NULL) {
            oldest = task;
        }
    }
    return oldest;
}

/* This takes one address space at a time, so that no process stands still while the others are restored. A child that
 * its parent has not reported yet goes with that parent, or last. */
void detach(struct session *session) {
    session->is_leaving = true;
    for (struct region *region = session->open_regions; region != NULL; region = region->next_open) {
        reset_live_settings(region);
    }
    while (first_task(&session->tasks) != NULL) {
        const struct task *oldest = oldest_task_with_space(session);
        FOR_EACH_TASK (task, &session->tasks) {
            if (oldest == NULL || task->space == oldest->space) {
                ask_for_detach(task);
            }
        }
        detach_chosen_tasks(session);
    }
    release_stragglers();
}
