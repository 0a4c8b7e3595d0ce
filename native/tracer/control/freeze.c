#include "tracer/control/freeze.h"

#include "tracer/base/clock.h"
#include "tracer/control/stops.h"
#include "tracer/target/proc.h"

#define LONGEST_WAIT (2 * SECOND)

/* A leader that has ended before its threads never stops. Asking /proc is slow, so it is not done at once. */
enum { WAIT_BEFORE_ASKING = 10 * MILLISECOND, MOST_ROUNDS = 1000 };

static bool are_all_stopped(const struct session *session, u64 waited) {
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->is_held || task->is_in_vfork) {
            continue;
        }
        if (waited <= WAIT_BEFORE_ASKING || !has_ended(task->tracee.tid)) {
            return false;
        }
    }
    return true;
}

bool freeze(struct session *session) {
    session->is_holding = true;
    FOR_EACH_TASK (task, &session->tasks) {
        if (!task->is_held) {
            ptrace(PTRACE_INTERRUPT, task->tracee.tid, 0, 0);
        }
    }
    u64 start = now();
    while (!are_all_stopped(session, now() - start)) {
        if (now() - start > LONGEST_WAIT) {
            return false;
        }
        attend(session);
    }
    return true;
}

static bool is_any_in_vfork(const struct session *session) {
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->is_in_vfork || event_of(task->tracee.status) == PTRACE_EVENT_VFORK) {
            return true;
        }
    }
    return false;
}

/* Let each task that stopped for a signal or an event finish with it. During a vfork all run on for a moment, until
 * the child has memory of its own. Returns whether any was let go. */
static bool release_unclean(struct session *session) {
    bool has_vfork = is_any_in_vfork(session);
    bool has_released = false;
    session->is_holding = false;
    FOR_EACH_TASK (task, &session->tasks) {
        bool is_clean = event_of(task->tracee.status) == PTRACE_EVENT_STOP;
        if (!task->is_held || (is_clean && !has_vfork)) {
            continue;
        }
        if (!has_vfork) {
            ptrace(PTRACE_INTERRUPT, task->tracee.tid, 0, 0);
        }
        resume(session, task);
        has_released = true;
    }
    if (has_released && has_vfork) {
        pause_for(MILLISECOND);
    }
    return has_released;
}

bool freeze_cleanly(struct session *session) {
    bool is_frozen = freeze(session);
    for (int round = 0; is_frozen && round < MOST_ROUNDS; round++) {
        bool has_released = release_unclean(session);
        is_frozen = freeze(session);
        if (!has_released) {
            return is_frozen;
        }
    }
    return false;
}
