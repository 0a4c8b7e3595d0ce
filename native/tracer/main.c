/* tracer SOCKET COMMAND...
 * tracer SOCKET [CPU_STAT_OF_CGROUP...]
 *
 * Starts or attaches to a process, hooks its vDSO, and collects what the hook records. Python runs it, holds the
 * other end of the socket, plans the patches, and puts the facts into words. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/memory.h"
#include "tracer/base/clock.h"
#include "tracer/counting/accounts.h"
#include "tracer/process/attach.h"
#include "tracer/process/detach.h"
#include "tracer/process/launch.h"
#include "tracer/process/orders.h"
#include "tracer/process/signals.h"
#include "tracer/process/spaces.h"
#include "tracer/process/stops.h"
#include "tracer/unseen/cgroups.h"
#include "tracer/unseen/children.h"
#include "tracer/uring/feature.h"

enum { BETWEEN_CHORES = 500 * MILLISECOND, PAUSE_FOR_LOG = 500 * MICROSECOND, PAUSE_FOR_ORDERS = 5 * MILLISECOND };

/* A history is fine at first, and takes a small share of our time however many threads and stacks there are. */
enum { SHORTEST_SPAN = 10 * MILLISECOND, SPANS_IN_HISTORY = 400, PAUSE_PER_HARVEST_TIME = 20 };

static struct session *open_session(int socket) {
    struct session *session = allocate(sizeof *session);
    struct context *context = &session->context;
    session->parent_pid = getppid();
    if (!context_open(context, socket)) {
        _exit(TRACER_EXIT_FAILED);
    }
    session->patcher = new_patcher(context, ptrace_options_for(&context->settings));
    session->harvest = (struct harvest){.context = context,
                                        .tally = {.mode = context->settings.mode, .filter = &context->settings.filter}};
    return session;
}

static void start_threads(struct session *session) {
    if (has_mode(&session->context, MODE_LOG)) {
        session->log = start_log(&session->context);
    }
    if (has_mode(&session->context, MODES_THAT_UNWIND)) {
        start_rule_server(&session->rule_server, &session->context);
    }
}

static bool is_told_to_leave(const struct session *session) {
    return session->must_leave || LOAD(session->context.link.is_broken);
}

static bool is_time_to_detach(const struct session *session, u64 time) {
    u64 duration = session->context.settings.duration_ns;
    bool is_over = duration != 0 && session->all_watched_at != 0 && !session->awaits_attaches &&
                   time - session->all_watched_at >= duration;
    if (is_told_to_leave(session) || is_over) {
        return true;
    }
    /* A command must be seen to its end, but an attach is only for its log. */
    return is_attach(&session->context) && session->log != NULL && outcome_of_log(session->log).error != 0;
}

static void do_chores(struct session *session) {
    release_orphans(session);
    check_spaces(session);
    count_polled_operations(session);
    take_quick_census(session);
    check_cgroup_time(session);
}

/* Returns when it is next due. */
static u64 tell_progress(struct session *session) {
    const struct settings *settings = &session->context.settings;
    u64 began = now();
    /* A parent that we have stopped reads nothing. */
    if (!(settings->wants_progress || settings->wants_history) || session->has_stopped_parent) {
        return began + BETWEEN_CHORES;
    }
    harvest_all(session);
    u64 elapsed = times_so_far(session).elapsed_ns;
    struct progress_message message = {.elapsed_ns = elapsed, .calls = session->harvest.tally.calls};
    link_tell(&session->context.link, MESSAGE_PROGRESS, &message, sizeof message);
    u64 pause = SHORTEST_SPAN + elapsed / SPANS_IN_HISTORY + PAUSE_PER_HARVEST_TIME * (now() - began);
    if (!settings->wants_history || pause > BETWEEN_CHORES) {
        pause = BETWEEN_CHORES;
    }
    return now() + pause;
}

static bool has_work(const struct session *session) {
    return session->tasks.first != NULL || session->awaits_attaches || session->context.settings.awaits_joiners;
}

static void follow(struct session *session) {
    u64 last_chores = now();
    u64 next_progress = now() + SHORTEST_SPAN;
    take_orders(session);
    while (has_work(session) && !is_time_to_detach(session, now())) {
        if (session->tasks.first != NULL) {
            attend(session);
        } else {
            pause_for(PAUSE_FOR_ORDERS);
        }
        take_orders(session);
        if (session->has_unwanted_tasks) {
            detach_resting_tasks(session);
        }
        if (now() - last_chores >= BETWEEN_CHORES) {
            last_chores = now();
            do_chores(session);
        }
        if (now() >= next_progress) {
            next_progress = tell_progress(session);
        }
    }
}

/* A log that nobody reads would keep us for ever, so a signal ends the wait. */
static struct log_outcome wait_for_log(struct session *session) {
    session->must_leave = false;
    finish_log(session->log);
    while (!is_log_finished(session->log)) {
        if (is_told_to_leave(session) || getppid() != session->parent_pid) {
            struct log_outcome outcome = outcome_of_log(session->log);
            if (outcome.error == 0) {
                outcome.error = EINTR;
            }
            return outcome;
        }
        take_orders(session);
        release_stragglers();
        pause_for(PAUSE_FOR_LOG);
    }
    return outcome_of_log(session->log);
}

static void tell_outcome(struct session *session, struct done_message done, struct log_outcome log) {
    struct link *link = &session->context.link;
    if (session->launch != NULL && session->launch->exec_error != 0) {
        link_fail(link, (struct failed_message){.failure = FAILURE_EXEC, .error = session->launch->exec_error});
    }
    tell_counts(&session->harvest);
    done.records_written = log.records_written;
    done.log_error = log.error;
    done.logged_coarse_times = log.has_coarse_times;
    done.left_out = session->harvest.tally.left_out;
    done.wait_status = session->root_status;
    done.command_has_ended = session->root_has_ended;
    link_tell(link, MESSAGE_DONE, &done, sizeof done);
    link_flush(link);
}

int main(int argument_count, char **arguments) {
    sigset_t original_mask;
    block_all_signals(&original_mask);
    if (argument_count < 2) {
        return TRACER_EXIT_BAD_MESSAGE;
    }
    struct session *session = open_session((int)strtol(arguments[1], NULL, 10));
    if (is_attach(&session->context)) {
        prepare_for_attaches(session);
        if (argument_count > 2) {
            session->cgroups.stat_files = &arguments[2];
        }
    } else {
        launch(session, &arguments[2], &original_mask);
    }
    start_threads(session);
    take_signals(session);
    follow(session);
    check_cgroup_time(session);
    take_full_census(session);
    struct done_message done = {.has_detached = has_work(session)};
    detach(session);
    done.times = times_so_far(session);
    struct log_outcome log = {0};
    if (session->log != NULL) {
        log = wait_for_log(session);
    }
    if (session->has_unknown_order) {
        _exit(TRACER_EXIT_BAD_MESSAGE);
    }
    tell_outcome(session, done, log);
    /* The other threads may still run, so no exit handler must. */
    _exit(TRACER_EXIT_DONE);
}
