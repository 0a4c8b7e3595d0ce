#include "tracer/process/freeze.h"

#include <stdint.h>
#include <stdlib.h>

#include "common/memory.h"
#include "tracer/base/clock.h"
#include "tracer/process/stops.h"

/* Without any task coming to rest. */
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
    return child != NULL && child->space == task->space && !child->is_exiting;
}

bool is_at_rest(const struct session *session, const struct task *task) {
    return task->is_held || task->is_exiting || sleeps_in_vfork(session, task);
}

/* By id, since attending to one task can remove another. The caller frees them. */
static struct tid_list list_restless(const struct session *session) {
    struct tid_list list = {.tids = allocate(session->tasks.count * sizeof(int))};
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->must_rest && !is_at_rest(session, task)) {
            list.tids[list.count] = task->tracee.tid;
            list.count++;
        }
    }
    return list;
}

static void interrupt_all(struct session *session) {
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->must_rest && !task->is_held) {
            ptrace(PTRACE_INTERRUPT, task->tracee.tid, 0, 0);
        }
    }
}

/* A wait for any task takes the kernel a look at every one, so each is asked by its id, which keeps this linear. */
static void attend_to_each(struct session *session, struct tid_list list) {
    bool has_changed = false;
    for (size_t i = 0; i < list.count; i++) {
        has_changed |= attend_to(session, list.tids[i]);
    }
    if (!has_changed) {
        attend(session);
    }
}

bool freeze(struct session *session) {
    interrupt_all(session);
    size_t fewest = SIZE_MAX;
    u64 last_progress = 0;
    for (;;) {
        struct tid_list restless = list_restless(session);
        if (restless.count < fewest) {
            fewest = restless.count;
            last_progress = now();
        }
        bool is_over = restless.count == 0 || now() - last_progress > LONGEST_WAIT;
        if (!is_over) {
            attend_to_each(session, restless);
        }
        free(restless.tids);
        if (is_over) {
            return restless.count == 0;
        }
    }
}

void thaw(struct session *session) {
    FOR_EACH_TASK (task, &session->tasks) {
        bool was_frozen = task->must_rest && task->is_held;
        task->must_rest = false;
        if (was_frozen) {
            resume(session, task);
        }
    }
}
