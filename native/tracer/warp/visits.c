#include "tracer/warp/visits.h"

#include "tracer/target/sleeps.h"
#include "tracer/warp/signal_timers.h"
#include "tracer/warp/waits.h"

enum visit {
    VISIT_NONE,
    VISIT_AFTER_SIGCONT, /* for timers */
    /* These are open. */
    VISIT_FOR_WAIT,
    VISIT_FOR_TIMERS,
    VISIT_AFTER_INJECTION, /* which may have let the thread run through a stop by job control */
};

struct visits {
    size_t open;
    bool needs_another; /* one for timers has ended, and some may be left for another thread */
};

static struct visits *visits_of(const struct session *session) {
    static const struct state_key key = {.size = sizeof(struct visits)};
    return state_of_feature(session->states, &key);
}

static enum visit *visit_of(const struct task *task) {
    static const struct state_key key = {.size = sizeof(enum visit)};
    return state_of_feature(task->features, &key);
}

static void set_visit(const struct session *session, const struct task *task, enum visit visit) {
    visits_of(session)->open -= *visit_of(task) >= VISIT_FOR_WAIT;
    visits_of(session)->open += visit >= VISIT_FOR_WAIT;
    *visit_of(task) = visit;
}

/* Any stop uses an interrupt up, so a visit that needs the interrupt's own stop asks again at each of the others. */
static void interrupt_for(const struct session *session, const struct task *task, enum visit visit) {
    set_visit(session, task, visit);
    ptrace(PTRACE_INTERRUPT, task->tracee.tid, 0, 0);
}

/* The thread cannot get past its wait's exit without us, so the interrupt never hits a later syscall. */
void visit_waiting_tasks(struct session *session, bool only_for_date) {
    FOR_EACH_TASK (task, &session->tasks) {
        struct deadline deadline;
        bool moves = find_deadline_of_wait(task, &deadline) &&
                     (!only_for_date || deadline.clock == CLOCK_REALTIME || deadline.clock == CLOCK_TAI);
        if (moves && *visit_of(task) == VISIT_NONE) {
            interrupt_for(session, task, VISIT_FOR_WAIT);
        }
    }
}

/* A thread in a translated wait is best, since it never notices. NULL if one has been chosen already. */
static const struct task *thread_to_visit(const struct session *session, int pid, int wanted) {
    const struct task *chosen = NULL;
    FOR_EACH_TASK (task, &session->tasks) {
        struct deadline deadline;
        if (task->tracee.pid != pid || task->space == NULL || is_exiting(task)) {
            continue;
        }
        if (*visit_of(task) != VISIT_NONE && *visit_of(task) != VISIT_FOR_WAIT) {
            return NULL;
        }
        if (chosen == NULL || find_deadline_of_wait(task, &deadline)) {
            chosen = task;
        }
    }
    if (wanted != 0) {
        return find_task(&session->tasks, wanted);
    }
    return chosen;
}

void visit_owners_of_timers(struct session *session) {
    visits_of(session)->needs_another = false;
    FOR_EACH_TASK (task, &session->tasks) {
        int wanted = 0;
        if (task->tracee.tid != task->tracee.pid || !find_stale_timer(session, task->tracee.pid, &wanted)) {
            continue;
        }
        const struct task *thread = thread_to_visit(session, task->tracee.pid, wanted);
        if (thread != NULL) {
            interrupt_for(session, thread, VISIT_FOR_TIMERS);
        }
    }
}

static void visit_for_timers(struct session *session, struct task *task) {
    bool is_stale = has_stale_timers(session, task);
    cancel_visit(session, task);
    repeat_endless_wait(task->tracee.tid);
    if (is_stale && is_group_stop(task->tracee.status)) {
        set_visit(session, task, VISIT_AFTER_SIGCONT);
    } else if (is_stale) {
        rearm_stale_timers(session, task);
        interrupt_for(session, task, VISIT_AFTER_INJECTION);
    }
}

void visit_if_due(struct session *session, struct task *task) {
    enum visit visit = *visit_of(task);
    int event = event_of(task->tracee.status);
    if (visit == VISIT_NONE) {
        return;
    }
    if (visit == VISIT_FOR_WAIT || event == PTRACE_EVENT_EXIT) {
        cancel_visit(session, task);
    } else if (event == PTRACE_EVENT_STOP) {
        visit_for_timers(session, task);
    } else {
        interrupt_for(session, task, visit);
    }
}

void cancel_visit(struct session *session, struct task *task) {
    visits_of(session)->needs_another |= *visit_of(task) != VISIT_NONE && *visit_of(task) != VISIT_FOR_WAIT;
    set_visit(session, task, VISIT_NONE);
}

bool has_open_visits(struct session *session) {
    if (visits_of(session)->needs_another) {
        visit_owners_of_timers(session);
    }
    return visits_of(session)->open != 0;
}
