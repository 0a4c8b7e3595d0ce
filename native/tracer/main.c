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
#include "tracer/counting/feature.h"
#include "tracer/features.h"
#include "tracer/process/attach.h"
#include "tracer/process/clone.h"
#include "tracer/process/detach.h"
#include "tracer/process/launch.h"
#include "tracer/process/orders.h"
#include "tracer/process/signals.h"
#include "tracer/process/stops.h"

enum { DECIMAL = 10, UNFAIR_TURNS_PER_TASK = 4 };
enum { BETWEEN_CHECKS = 500 * MILLISECOND, PAUSE_FOR_LOG = 500 * MICROSECOND, PAUSE_FOR_ORDERS = 5 * MILLISECOND };

static bool has_vital_feature(const struct session *session) {
    for (size_t i = 0; session->features.list[i] != NULL; i++) {
        if (session->features.list[i]->is_vital) {
            return true;
        }
    }
    return false;
}

static long ptrace_options_for(const struct session *session) {
    long options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK |
                   PTRACE_O_TRACEVFORK | PTRACE_O_TRACEVFORKDONE | PTRACE_O_TRACEEXIT;
    FOR_EACH_FEATURE_WITH(feature, session, filter) {
        options |= PTRACE_O_TRACESECCOMP;
    }
    if (has_vital_feature(session)) {
        options |= PTRACE_O_EXITKILL;
    }
    return options;
}

static struct session *open_session(int socket, char **arguments) {
    struct session *session = allocate(sizeof *session);
    struct context *context = &session->context;
    session->parent_pid = getppid();
    if (!context_open(context, socket)) {
        _exit(TRACER_EXIT_FAILED);
    }
    session->arguments = arguments;
    session->features = choose_features(&context->settings);
    session->states = new_feature_states();
    session->ptrace_options = ptrace_options_for(session);
    session->patcher = new_patcher(context, session->ptrace_options);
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
    CALL_FEATURES(on_open, session);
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

static bool has_work(const struct session *session) {
    return first_task(&session->tasks) != NULL || session->awaits_attaches || session->context.settings.awaits_joiners;
}

static void keep_turns_fair(struct session *session, size_t *unfair_turns) {
    (*unfair_turns)++;
    if (*unfair_turns > UNFAIR_TURNS_PER_TASK * session->tasks.count) {
        *unfair_turns = 0;
        give_each_task_a_turn(session);
    }
}

static void follow(struct session *session) {
    u64 last_check = now();
    size_t unfair_turns = 0;
    take_orders(session);
    while (has_work(session) && !is_time_to_detach(session, now())) {
        if (first_task(&session->tasks) != NULL) {
            handle_next_event(session);
        } else {
            pause_for(PAUSE_FOR_ORDERS);
        }
        keep_turns_fair(session, &unfair_turns);
        take_orders(session);
        if (session->has_unwanted_tasks) {
            detach_chosen_tasks(session);
        }
        if (now() - last_check >= BETWEEN_CHECKS) {
            last_check = now();
            give_each_task_a_turn(session); /* so that no parent's report of its child is overlooked */
            release_orphans(session);
            CALL_FEATURES(on_periodic_check, session);
        }
        CALL_FEATURES(on_turn, session);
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
    struct session *session = open_session((int)strtol(arguments[1], NULL, DECIMAL), &arguments[2]);
    if (is_attach(&session->context)) {
        prepare_for_attaches(session);
    } else {
        launch(session, &original_mask);
    }
    start_threads(session);
    take_signals(session);
    follow(session);
    CALL_FEATURES(on_end, session);
    struct done_message done = {.has_detached = has_work(session)};
    if (has_vital_feature(session)) {
        kill_all(session);
    }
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
