#include "tracer/warp/idle.h"

#include <stdlib.h>
#include <string.h>

#include "tracer/base/clock.h"
#include "tracer/process/signals.h"
#include "tracer/warp/blocked.h"
#include "tracer/warp/change.h"
#include "tracer/warp/signal_timers.h"
#include "tracer/warp/timerfds.h"
#include "tracer/warp/visits.h"
#include "tracer/warp/waits.h"

/* A thread that goes into an untimed wait makes no stop. So we look soon after the last stop, and then less often. */
enum { SHORTEST_PAUSE = 100 * MICROSECOND, LONGEST_PAUSE = 200 * MILLISECOND };

/* In true time. A nearer deadline comes by itself sooner than a jump could bring it. */
enum { SHORTEST_JUMP = 200 * MICROSECOND };

struct watch {
    bool has_had_stop;
    bool has_no_deadline; /* and cannot get one without a stop */
    u64 pause;
    u64 next_look;
    u64 changes; /* of the clocks, at the last turn */
};

static struct watch *watch_of(const struct session *session) {
    static const struct state_key key = {.size = sizeof(struct watch)};
    return state_of_feature(session->states, &key);
}

void note_activity(const struct session *session) {
    watch_of(session)->has_had_stop = true;
}

static i64 time_to_first_deadline(const struct session *session) {
    i64 first = time_to_first_timerfd(session);
    FOR_EACH_TASK (task, &session->tasks) {
        struct deadline deadline;
        i64 left = time_to_first_signal_timer(session, task->tracee.tid);
        if (left < first) {
            first = left;
        }
        if (find_deadline_of_wait(task, &deadline) && time_left(clocks_of(session), deadline) < first) {
            first = time_left(clocks_of(session), deadline);
        }
    }
    return first;
}

/* Adds how often the task has gone to sleep. False unless it is asleep now: a wait for a disk is another state. */
static bool add_sleeps(const struct task *task, u64 *sleeps) {
    enum { DECIMAL = 10 };
    static const char label[] = "\nvoluntary_ctxt_switches:";
    char *status = proc_read(task->tracee.tid, "status", NULL);
    if (status == NULL) {
        return false;
    }
    const char *count = strstr(status, label);
    bool is_leader_that_ended = is_exiting(task) && task->space != NULL && task->space->users > 1 &&
                                task->tracee.tid == task->tracee.pid && strstr(status, "\nState:\tZ") != NULL;
    bool is_asleep = count != NULL && (strstr(status, "\nState:\tS") != NULL || is_leader_that_ended);
    if (is_asleep) {
        *sleeps += strtoull(count + strlen(label), NULL, DECIMAL);
    }
    free(status);
    return is_asleep;
}

static bool count_sleeps(const struct session *session, u64 *sleeps) {
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->space == NULL || !add_sleeps(task, sleeps)) {
            return false;
        }
    }
    return true;
}

static bool is_closed_to_outside(const struct session *session) {
    struct surroundings surroundings = {.session = session};
    const struct task *task = first_task(&session->tasks);
    while (task != NULL && (is_exiting(task) || waits_only_for_tree(&surroundings, task))) {
        task = next_task(task);
    }
    forget_surroundings(&surroundings);
    return task == NULL;
}

/* If no thread has woken between two counts, then all were asleep at once, and all that we read in between holds. */
static void jump_if_idle(struct session *session, struct watch *watch) {
    u64 sleeps_before = 0;
    u64 sleeps_after = 0;
    if (has_open_visits(session) || !count_sleeps(session, &sleeps_before)) {
        return;
    }
    const struct warp_clocks *clocks = clocks_of(session);
    i64 looked_at = read_warped_clock(clocks, CLOCK_MONOTONIC);
    i64 left = time_to_first_deadline(session);
    /* Programs wait for ever by waiting until the end of time. */
    watch->has_no_deadline = !is_change_in_range(clocks, &(struct clock_change){.advance_ns = left});
    if (watch->has_no_deadline || true_span(clocks->rate, left) < SHORTEST_JUMP || !is_closed_to_outside(session) ||
        !count_sleeps(session, &sleeps_after) || sleeps_after != sleeps_before) {
        return;
    }
    left -= read_warped_clock(clocks, CLOCK_MONOTONIC) - looked_at;
    if (left > 0) {
        make_change(session, &(struct clock_change){.advance_ns = left, .keeps_frozen_date = true});
    }
}

static void look_again_after(struct watch *watch, u64 pause) {
    if (pause != watch->pause && pause < USUAL_TICK) {
        set_tick(pause);
    } else if (pause != watch->pause) {
        set_tick(USUAL_TICK);
    }
    watch->pause = pause;
    watch->next_look = now() + pause / 2;
}

void skip_if_idle(struct session *session) {
    struct watch *watch = watch_of(session);
    if (!session->context.settings.warp.skips_idle_time || session->started_at == 0) {
        return;
    }
    if (watch->has_had_stop || watch->changes != clocks_of(session)->changes) {
        watch->has_had_stop = false;
        watch->has_no_deadline = false;
        watch->changes = clocks_of(session)->changes;
        look_again_after(watch, SHORTEST_PAUSE);
        return;
    }
    if (watch->has_no_deadline || now() < watch->next_look) {
        return;
    }
    jump_if_idle(session, watch);
    if (watch->changes != clocks_of(session)->changes) {
        look_again_after(watch, SHORTEST_PAUSE);
    } else if (watch->has_no_deadline || watch->pause >= LONGEST_PAUSE / 2) {
        look_again_after(watch, LONGEST_PAUSE);
    } else {
        look_again_after(watch, 2 * watch->pause);
    }
}
