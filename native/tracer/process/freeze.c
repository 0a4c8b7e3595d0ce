#include "tracer/process/freeze.h"

#include <stdint.h>
#include <stdlib.h>

#include "common/memory.h"
#include "tracer/base/clock.h"
#include "tracer/process/stops.h"

/* We give up once no further task has stopped for this long. */
#define LONGEST_WAIT (2 * SECOND)

struct tid_list {
    int *tids;
    size_t count;
};

/* A vfork's parent wakes when its child execs or ends. Until then the child stands for both. */
static bool sleeps_in_vfork(const struct session *session, const struct task *task) {
    if (task->vfork_child == 0) {
        return false;
    }
    const struct task *child = find_task(&session->tasks, task->vfork_child);
    return child != NULL && child->space == task->space && !is_exiting(child);
}

bool is_at_rest(const struct session *session, const struct task *task) {
    return is_held(task) || is_exiting(task) || sleeps_in_vfork(session, task);
}

/* The list has ids, because attending to one task can remove another. The caller frees it. */
static struct tid_list list_running(const struct session *session) {
    struct tid_list list = {.tids = allocate(session->tasks.count * sizeof(int))};
    FOR_EACH_TASK (task, &session->tasks) {
        if (must_stay_stopped(task) && !is_at_rest(session, task)) {
            list.tids[list.count] = task->tracee.tid;
            list.count++;
        }
    }
    return list;
}

static void interrupt_all(struct session *session) {
    FOR_EACH_TASK (task, &session->tasks) {
        if (must_stay_stopped(task) && !is_held(task)) {
            ptrace(PTRACE_INTERRUPT, task->tracee.tid, 0, 0);
        }
    }
}

/* To wait for any task, the kernel looks at every one. Waiting for each by its id keeps this linear. */
static void attend_to_each(struct session *session, struct tid_list list) {
    bool has_changed = false;
    for (size_t i = 0; i < list.count; i++) {
        has_changed |= handle_event_of(session, list.tids[i]);
    }
    if (!has_changed) {
        handle_next_event(session);
    }
}

bool freeze(struct session *session) {
    interrupt_all(session);
    size_t fewest = SIZE_MAX;
    u64 last_progress = 0;
    for (;;) {
        struct tid_list running = list_running(session);
        if (running.count < fewest) {
            fewest = running.count;
            last_progress = now();
        }
        bool is_over = running.count == 0 || now() - last_progress > LONGEST_WAIT;
        if (!is_over) {
            attend_to_each(session, running);
        }
        free(running.tids);
        if (is_over) {
            return running.count == 0;
        }
    }
}
