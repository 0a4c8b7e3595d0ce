#include "tracer/control/detach.h"

#include "tracer/base/clock.h"
#include "tracer/control/freeze.h"
#include "tracer/control/stops.h"
#include "tracer/control/uring.h"
#include "tracer/target/proc.h"

enum { GRACE = 20 * MILLISECOND, PAUSE_IN_GRACE = 5 * MILLISECOND };

static bool awaits_restoring(const struct space *space) {
    return is_hooked(space) && !space->is_done_with;
}

static void restore_all(struct session *session) {
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->is_held && awaits_restoring(task->space)) {
            task->space->is_done_with = restore_vdso(task->tracee.tid, &task->space->hook.placement);
        }
    }
    FOR_EACH_TASK (task, &session->tasks) {
        if (awaits_restoring(task->space) && !has_ended(task->tracee.tid)) {
            report_problem(session, task->space, PROBLEM_NOT_RESTORED);
            task->space->is_done_with = true;
        }
    }
    for (struct region *region = session->open_regions; region != NULL; region = region->next_open) {
        withdraw_promises(region);
    }
}

/* Let the calls that are under way be counted and recorded, and the tasks that were slow to stop go. */
static void wait_for_stragglers(void) {
    u64 start = now();
    while (now() - start < GRACE) {
        int status = 0;
        int tid = waitpid(-1, &status, __WALL | WNOHANG);
        if (tid <= 0) {
            pause_for(PAUSE_IN_GRACE);
        } else if (WIFSTOPPED(status)) {
            ptrace(PTRACE_DETACH, tid, 0, 0);
        }
    }
}

void detach(struct session *session) {
    freeze(session);
    count_polled_operations(session);
    restore_all(session);
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->is_held) {
            ptrace(PTRACE_DETACH, task->tracee.tid, 0, signal_of(task->tracee.status));
        }
    }
    wait_for_stragglers();
    remove_all_tasks(session);
}
