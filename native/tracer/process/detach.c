#include "tracer/process/detach.h"

#include <stdlib.h>

#include "tracer/hooking/evict.h"
#include "tracer/patch/removal.h"
#include "tracer/process/freeze.h"
#include "tracer/process/spaces.h"
#include "tracer/process/stops.h"
#include "tracer/process/untraced.h"
#include "tracer/target/proc.h"
#include "tracer/target/sleeps.h"
#include "tracer/uring/feature.h"

static void evict_all(struct session *session) {
    FOR_EACH_TASK (task, &session->tasks) {
        if (!task->must_rest || !is_hooked(task->space)) {
            continue;
        }
        if (task->is_held) {
            evict_for_detach(session, task);
        } else if (!is_at_rest(session, task)) {
            task->space->hook.must_keep_thunks = true;
        }
    }
}

static void restore_space(struct session *session, struct task *task) {
    struct space *space = task->space;
    struct thread_list threads = list_held_threads(&session->tasks, space);
    check_space(session, task);
    if (has_untraced_thread(&session->tasks, task->tracee.pid) || has_untraced_sharer(&session->tasks, task)) {
        space->hook.must_keep_thunks = true;
    }
    enum problem problem = remove_hook(&session->patcher, &task->tracee, &space->hook, threads);
    if (problem != PROBLEM_NONE && !has_begun_to_end(task->tracee.tid)) {
        space->hook.region->outlives_trace = true;
        report_problem(session, space, problem);
    }
    space->is_done_with = true;
    free((void *)threads.tids);
}

/* Through a thread that is stopped if there is one, since only that allows every way of writing. */
static void restore_all(struct session *session, bool only_through_held) {
    FOR_EACH_TASK (task, &session->tasks) {
        bool can_serve = task->is_held || (!only_through_held && !task->is_exiting);
        if (task->must_rest && can_serve && is_hooked(task->space) && !task->space->is_done_with) {
            restore_space(session, task);
        }
    }
}

void release_stragglers(void) {
    int status = 0;
    for (int tid = waitpid(-1, &status, __WALL | WNOHANG); tid > 0; tid = waitpid(-1, &status, __WALL | WNOHANG)) {
        if (WIFSTOPPED(status)) {
            ptrace(PTRACE_DETACH, tid, 0, signal_of(status));
        }
    }
}

void detach_resting_tasks(struct session *session) {
    freeze(session);
    count_polled_operations(session);
    evict_all(session);
    restore_all(session, true);
    restore_all(session, false);
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->must_rest && task->is_held) {
            avoid_forbidden_restart(&task->tracee);
            ptrace(PTRACE_DETACH, task->tracee.tid, 0, 0);
        }
    }
    struct task *next = NULL;
    for (struct task *task = session->tasks.first; task != NULL; task = next) {
        next = task->next;
        if (task->must_rest) {
            remove_task(session, task);
        }
    }
    session->has_unwanted_tasks = false;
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

/* One address space at a time, so that no process stands still while the others are restored. Children that have not
 * been reported yet go with their parent, or last. */
void detach(struct session *session) {
    session->is_leaving = true;
    for (struct region *region = session->open_regions; region != NULL; region = region->next_open) {
        withdraw_promises(region);
    }
    while (session->tasks.first != NULL) {
        const struct task *oldest = oldest_task_with_space(session);
        FOR_EACH_TASK (task, &session->tasks) {
            task->must_rest |= oldest == NULL || task->space == oldest->space;
        }
        detach_resting_tasks(session);
    }
    release_stragglers();
}
