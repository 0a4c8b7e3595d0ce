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
        if (!attend_to_any(session)) {
            pause_for(PAUSE_FOR_EVENT);
        }
    }
    return read_unwatched_time(session);
}

static bool is_excessive(const struct session *session, struct bounds unwatched) {
    return unwatched.least > session->cgroups.most_unwatched_ns;
}

/* Where vdsoscope is in the cgroup, so are the children in which Python reads debug files. Their time is not known. */
static void allow_for_our_helpers(struct session *session) {
    struct task_stat python;
    if (session->context.settings.shares_cgroup && has_mode(&session->context, MODES_THAT_UNWIND) &&
        read_task_stat(session->parent_pid, &python) && python.reaped_faults != session->cgroups.helpers_faults) {
        session->cgroups.helpers_faults = python.reaped_faults;
        session->cgroups.most_unwatched_ns = UNBOUNDED;
    }
}

void begin_metering_cgroups(struct session *session) {
    if (session->cgroups.stat_files == NULL) {
        return;
    }
    session->cgroups.has_begun = true;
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

void check_cgroup_time(struct session *session) {
    if (!session->cgroups.has_begun || session->cgroups.has_unwatched_time) {
        return;
    }
    allow_for_our_helpers(session);
    struct bounds unwatched = read_unwatched_time(session);
    for (int try = 0; try < CONFIRMATIONS && is_excessive(session, unwatched); try++) {
        unwatched = read_again_shortly(session);
    }
    session->cgroups.has_unwatched_time = is_excessive(session, unwatched);
    start_span(session, unwatched);
}
