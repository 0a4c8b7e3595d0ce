#include "tracer/callers/holding.h"

#include "tracer/base/clock.h"
#include "tracer/process/lifecycle.h"

/* An answer that takes less than this is not worth two stops. */
enum { PAUSE_BETWEEN_LOOKS = 250 * MICROSECOND };

struct holding {
    struct rule_server *server;
    bool has_spinning_thread; /* atomic */
    u32 paused_tasks;
};

struct pause {
    struct walk_request *request;
    u64 since;
};

static struct holding *holding_of(const struct session *session) {
    static const struct state_key key = {.size = sizeof(struct holding)};
    return state_of_feature(session->states, &key);
}

static struct pause *pause_of(const struct task *task) {
    static const struct state_key key = {.size = sizeof(struct pause)};
    return state_of_feature(task->features, &key);
}

static bool is_wanted(const struct settings *settings) {
    return (settings->mode & MODES_THAT_UNWIND) && settings->awaits_walks;
}

static bool is_spinning(const struct walk_request *request) {
    return LOAD(request->state) == REQUEST_IS_AWAITED && LOAD(request->hold) == HOLD_IS_POSSIBLE;
}

/* The main thread is woken again and again until it has acted, since it can miss a signal. */
static void wake_main_thread_if_due(struct region *region, struct walk_request *request, void *argument) {
    struct holding *holding = argument;
    (void)region;
    if (is_spinning(request) && request->is_overdue) {
        STORE(holding->has_spinning_thread, true);
        wake_main_thread();
    } else if (is_spinning(request)) {
        request->is_overdue = true;
    } else if (LOAD(request->state) == REQUEST_IS_ANSWERED && LOAD(request->hold) == HOLD_IS_COMING) {
        wake_main_thread();
    }
}

/* The rule server may be waiting for Python, and the main thread for a stop. So this has a thread of its own. */
static void *watch_for_waits(void *argument) {
    struct holding *holding = argument;
    while (!LOAD(holding->server->context->link.is_broken)) {
        visit_requests(holding->server, wake_main_thread_if_due, holding);
        pause_for(PAUSE_BETWEEN_LOOKS);
    }
    return NULL;
}

static void start_watching(struct session *session) {
    struct holding *holding = holding_of(session);
    holding->server = &session->rule_server;
    start_thread(&session->context, watch_for_waits, holding);
}

static void pause_if_spinning(struct region *region, struct walk_request *request, void *argument) {
    struct session *session = argument;
    if (!is_spinning(request) || !request->is_overdue) {
        return;
    }
    struct task *task = find_task(&session->tasks, (int)request->tid);
    bool may_pause = task != NULL && is_hooked(task->space) && task->space->hook.region == region && !task->is_paused &&
                     !is_exiting(task) && !must_stay_stopped(task);
    if (may_pause && SWAP_IF(request->hold, HOLD_IS_POSSIBLE, HOLD_IS_COMING)) {
        *pause_of(task) = (struct pause){.request = request, .since = now()};
        task->is_paused = true;
        holding_of(session)->paused_tasks++;
        ptrace(PTRACE_INTERRUPT, task->tracee.tid, 0, 0);
    }
}

/* `hold` says whether the thread may be paused again for the same request. */
static void end_pause(struct session *session, struct task *task, enum hold hold) {
    if (task->is_paused) {
        task->is_paused = false;
        holding_of(session)->paused_tasks--;
        SWAP_IF(pause_of(task)->request->hold, HOLD_IS_COMING, hold);
    }
}

static void resume_if_answered(struct session *session, struct task *task) {
    const struct pause *pause = pause_of(task);
    if (LOAD(pause->request->state) != REQUEST_IS_AWAITED || now() - pause->since >= PATIENCE) {
        end_pause(session, task, HOLD_IS_OVER);
        resume(session, task);
    }
}

static void pause_and_resume(struct session *session) {
    struct holding *holding = holding_of(session);
    if (__atomic_exchange_n(&holding->has_spinning_thread, false, __ATOMIC_ACQ_REL)) {
        visit_requests(holding->server, pause_if_spinning, session);
    }
    if (holding->paused_tasks == 0) {
        return;
    }
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->is_paused && is_held(task)) {
            resume_if_answered(session, task);
        }
    }
}

/* Any other stop uses our interrupt up. A stop for job control must be passed on as it is. */
static void end_pause_at_other_stop(struct session *session, struct task *task) {
    int status = task->tracee.status;
    if (event_of(status) != PTRACE_EVENT_STOP || is_group_stop(status)) {
        end_pause(session, task, HOLD_IS_POSSIBLE);
    }
}

static void end_pause_for_good(struct session *session, struct task *task) {
    end_pause(session, task, HOLD_IS_OVER);
}

const struct feature holding_feature = {
    .is_wanted = is_wanted,
    .on_open = start_watching,
    .on_turn = pause_and_resume,
    .on_stop = end_pause_at_other_stop,
    .on_program_end = end_pause_for_good,
};
