#include "tracer/control/detach.h"

#include <stdlib.h>

#include "tracer/control/evict.h"
#include "tracer/control/freeze.h"
#include "tracer/control/spaces.h"
#include "tracer/control/stops.h"
#include "tracer/control/strangers.h"
#include "tracer/control/uring.h"
#include "tracer/target/proc.h"

static void evict_all(struct session *session) {
    FOR_EACH_TASK (task, &session->tasks) {
        if (!is_hooked(task->space)) {
            continue;
        }
        if (task->is_held) {
            evict_for_detach(session, task);
        } else if (!is_at_rest(session, task)) {
            task->space->hook.must_keep_thunks = true;
        }
    }
}

static void restore_space(struct session *session, const struct task *task) {
    struct space *space = task->space;
    struct thread_list threads = {0};
    if (space->hook.follows_killed_trace) {
        threads = list_held_threads(&session->tasks, space);
    }
    check_space(session, task);
    if (has_untraced_thread(&session->tasks, task->tracee.pid) || has_untraced_sharer(&session->tasks, task)) {
        space->hook.must_keep_thunks = true;
    }
    if (!remove_hook(task->tracee.tid, &space->hook, threads) && !has_ended(task->tracee.tid)) {
        report_problem(session, space, PROBLEM_NOT_RESTORED);
    }
    space->is_done_with = true;
    free((void *)threads.tids);
}

/* Through a thread that is stopped if there is one, since only that allows every way of writing. */
static void restore_all(struct session *session, bool only_through_held) {
    FOR_EACH_TASK (task, &session->tasks) {
        bool can_serve = task->is_held || (!only_through_held && !task->is_exiting);
        if (can_serve && is_hooked(task->space) && !task->space->is_done_with) {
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

void detach(struct session *session) {
    freeze(session);
    for (struct region *region = session->open_regions; region != NULL; region = region->next_open) {
        withdraw_promises(region);
    }
    count_polled_operations(session);
    evict_all(session);
    restore_all(session, true);
    restore_all(session, false);
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->is_held) {
            ptrace(PTRACE_DETACH, task->tracee.tid, 0, 0);
        }
    }
    remove_all_tasks(session);
    release_stragglers();
}
