#include "tracer/unseen/cgroups.h"

#include "tracer/base/clock.h"
#include "tracer/process/stops.h"
#include "tracer/target/proc.h"
#include "tracer/unseen/cgroup_time.h"

enum { PAUSE_TO_CONFIRM = 2 * MILLISECOND, PAUSE_FOR_EVENT = 50 * MICROSECOND };
enum { MOST_TRIES_TO_BEGIN = 25, CONFIRMATIONS = 3 };

/* A new child runs for a moment before we hear of it, and its time looks unwatched until then. */
static struct bounds read_again_shortly(struct session *session) {
    u64 end = now() + PAUSE_TO_CONFIRM;
    while (now() < end) {
        if (!handle_any_event(session)) {
            pause_for(PAUSE_FOR_EVENT);
        }
    }
    return read_unwatched_time(session);
}

static bool is_excessive(const struct session *session, struct bounds unwatched) {
    return unwatched.least > meter_of(session)->most_unwatched_ns;
}

/* Where vdsoscope is in the cgroup, so are the children in which Python reads debug files. Their time is not known. */
static void allow_for_our_helpers(struct session *session) {
    struct task_stat python;
    if (session->context.settings.shares_cgroup && has_mode(&session->context, MODES_THAT_UNWIND) &&
        read_task_stat(session->parent_pid, &python) && python.reaped_faults != meter_of(session)->helpers_faults) {
        meter_of(session)->helpers_faults = python.reaped_faults;
        meter_of(session)->most_unwatched_ns = UNBOUNDED;
    }
}

static void begin_metering_cgroups(struct session *session) {
    if (session->arguments[0] == NULL) {
        return;
    }
    meter_of(session)->has_begun = true;
    allow_for_our_helpers(session);
    start_span(session, read_unwatched_time(session));
    /* A process that was already ending during the attach may still be giving back its memory. */
    bool is_steady = false;
    for (int try = 0; try < MOST_TRIES_TO_BEGIN && !is_steady; try++) {
        struct bounds unwatched = read_again_shortly(session);
        is_steady = !is_excessive(session, unwatched);
        start_span(session, unwatched);
    }
}

static void check_cgroup_time(struct session *session) {
    if (!meter_of(session)->has_begun || session->has_unwatched_time) {
        return;
    }
    allow_for_our_helpers(session);
    struct bounds unwatched = read_unwatched_time(session);
    for (int try = 0; try < CONFIRMATIONS && is_excessive(session, unwatched); try++) {
        unwatched = read_again_shortly(session);
    }
    session->has_unwatched_time = is_excessive(session, unwatched);
    start_span(session, unwatched);
}

static bool is_wanted(const struct settings *settings) {
    return settings->attaches;
}

/* Python delivers each interval in a new thread, whose CPU time we cannot read. counting/ carries the order out. */
static bool allow_for_delivery(struct session *session, struct order order) {
    if (order.kind == ORDER_KIND_COUNT && session->context.settings.shares_cgroup) {
        allow_for_unmetered_exit(session);
    }
    return false;
}

static void allow_for_old_leader(struct session *session, struct task *leader, struct task *thread) {
    (void)leader;
    (void)thread;
    allow_for_unmetered_exit(session);
}

const struct feature cgroups_feature = {
    .is_wanted = is_wanted,
    .on_start = begin_metering_cgroups,
    .on_order = allow_for_delivery,
    .on_periodic_check = check_cgroup_time,
    .on_end = check_cgroup_time,
    .on_thread_exec = allow_for_old_leader,
    .on_zombie = meter_ended_task,
};
