#include "tracer/warp/feature.h"

#include <errno.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tracer/target/sleeps.h"
#include "tracer/target/time_namespace.h"
#include "tracer/warp/change.h"
#include "tracer/warp/files.h"
#include "tracer/warp/filter.h"
#include "tracer/warp/idle.h"
#include "tracer/warp/memory.h"
#include "tracer/warp/peers.h"
#include "tracer/warp/reads.h"
#include "tracer/warp/rings.h"
#include "tracer/warp/seed.h"
#include "tracer/warp/sockets.h"
#include "tracer/warp/substitutes.h"
#include "tracer/warp/timer_table.h"
#include "tracer/warp/timerfds.h"
#include "tracer/warp/timers.h"
#include "tracer/warp/visits.h"
#include "tracer/warp/waits.h"

static bool is_wanted(const struct settings *settings) {
    return (settings->mode & MODE_WARP) != 0;
}

/* We keep a descriptor for each process. The command has been forked already, and keeps its own limit. */
static void prepare(struct session *session) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
    if (warps_spans(session->context.settings.warp.clocks)) {
        try_substitutes(session);
    }
}

/* The hook reads the true time through the wide clock_gettime, and must see each fallback of that. */
static bool covers_all_reads(const struct space *space) {
    const struct installed_hook *hook = &space->hook;
    if (space->abi == ABI_COMPAT) {
        return has_bit(hook->covered, FUNCTION_CLOCK_GETTIME64);
    }
    return has_bit(hook->covered, FUNCTION_CLOCK_GETTIME);
}

/* Our true clocks would not be the process's. */
static void check_time_namespace(struct session *session, const struct task *task) {
    i64 offset = 0;
    if (warps_spans(clocks_of(session)->warped) && find_clock_offset(task->tracee.tid, &offset) && offset != 0) {
        give_up(session, task, PROBLEM_TIME_NAMESPACE);
    }
}

static i64 end_setns(struct call *call, i64 result) {
    check_time_namespace(call->session, call->task);
    return result;
}

/* The hooking has had its turn. Without a vDSO, every read is a syscall. */
static void warp_new_program(struct session *session, struct task *task) {
    struct space *space = task->space;
    if (session->started_at == 0) {
        start_clocks(session);
        note_wall_clock(session);
        if (session->context.settings.warp.skips_idle_time) {
            note_inherited_descriptors(session);
        }
    }
    open_memory(task);
    if (session->launch->has_failed_filter) {
        give_up(session, task, PROBLEM_NO_FILTER);
    } else if (is_hooked(space) && covers_all_reads(space)) {
        publish_clocks(clocks_of(session), space->hook.region->arena);
    } else if (is_hooked(space)) {
        give_up(session, task, PROBLEM_READ_NOT_HOOKED);
    } else if (space->hook.trouble.problem != PROBLEM_NO_VDSO) {
        give_up(session, task, space->hook.trouble.problem);
    }
    check_time_namespace(session, task);
    seed_new_program(session, task);
}

static void warp_child(struct session *session, struct task *parent, struct task *child, u64 clone_flags) {
    (void)clone_flags;
    seed_child(parent, child);
    if (child->space != parent->space) {
        open_memory(child);
        check_time_namespace(session, child);
    }
}

/* It will fail, as no task can have two tracers. An untraced child would find its waits refused by the filter. */
static void note_attempt_to_trace(struct call *call) {
    report_problem(call->session, call->task->space, PROBLEM_TRIES_TO_TRACE);
    if (call->syscall.known == KNOWN_CLONE) {
        answer_call(call, -EPERM);
    }
}

static void handle_other_syscall(struct call *call) {
    switch (call->syscall.known) {
    case KNOWN_TIMER_CREATE:
        note_new_timer(call);
        break;
    case KNOWN_TIMER_DELETE:
        note_deleted_timer(call);
        break;
    case KNOWN_TIMERFD_CREATE:
        note_new_timerfd(call);
        break;
    case KNOWN_SETNS:
        call->on_exit = end_setns;
        break;
    case KNOWN_PRCTL:
    case KNOWN_SECCOMP:
        distrust_substitutes(call->session);
        break;
    case KNOWN_CLONE:
    case KNOWN_PTRACE:
        note_attempt_to_trace(call);
        break;
    case KNOWN_IOCTL:
        answer_call(call, -EPERM); /* It would set the hardware clock. */
        break;
    default:
        if (!answer_from_seed(call) && call->syscall.known == KNOWN_READ) {
            follow_timerfd_read(call);
        }
    }
}

static void (*const handlers[])(struct call *call) = {
    [ROLE_NONE] = handle_other_syscall,
    [ROLE_READ_CLOCK] = answer_read,
    [ROLE_SET_CLOCK] = answer_setting,
    [ROLE_ADJUST_CLOCK] = answer_adjustment,
    [ROLE_WAIT] = translate_wait,
    [ROLE_TIMER] = translate_timer,
    [ROLE_SOCKET_TIMEOUT] = translate_socket_timeout,
    [ROLE_READ_STAMPS] = translate_read_stamps,
    [ROLE_SET_STAMPS] = translate_set_stamps,
    [ROLE_RING] = translate_ring_call,
};

static bool on_filter_stop(struct session *session, struct task *task, const struct syscall *syscall, u32 data) {
    if (data != WARP_FILTER_DATA || task->space == NULL) {
        return false;
    }
    struct call *call = begin_call(session, task, syscall);
    if (call != NULL) {
        handlers[call->times.role](call);
        commit_call(call);
    }
    return true;
}

static bool awaits_exit(const struct session *session, const struct task *task) {
    (void)session;
    return call_of(task)->awaits_exit;
}

static void forget_program(struct session *session, struct task *task) {
    call_of(task)->awaits_exit = false;
    forget_ring_edits(task);
    forget_timers(session, task);
    cancel_visit(session, task);
}

static void on_stop(struct session *session, struct task *task) {
    note_activity(session);
    visit_if_due(session, task);
}

/* An ignored signal wakes a traced thread too. */
static void on_signal(struct session *session, struct task *task) {
    forget_wait_if_handled(session, task);
    repeat_endless_wait(task->tracee.tid);
}

static void on_turn(struct session *session) {
    follow_up_changes(session);
    skip_if_idle(session);
}

/* A call that found all of the hook's stacks in use has read the true time. */
static void check_for_missed_calls(struct session *session) {
    FOR_EACH_TASK (task, &session->tasks) {
        if (is_hooked(task->space) && LOAD(task->space->hook.region->arena->calls_missed) != 0) {
            give_up(session, task, PROBLEM_CALLS_MISSED);
        }
    }
}

/* Python would say this, but it has been killed. */
static void explain_end(struct session *session) {
    if (getppid() != session->parent_pid && first_task(&session->tasks) != NULL) {
        fputs("vdsoscope: it has been killed, and its warped command cannot run on without it\n", stderr);
    }
}

const struct feature warp_feature = {
    .is_wanted = is_wanted,
    .is_vital = true,
    .on_open = prepare,
    .on_order = take_warp_order,
    .on_turn = on_turn,
    .on_periodic_check = check_for_missed_calls,
    .on_end = explain_end,
    .on_stop = on_stop,
    .on_clone = warp_child,
    .on_exec = warp_new_program,
    .on_signal = on_signal,
    .on_program_end = forget_program,
    .on_space_end = close_memory,
    .filter = warp_filter,
    .on_filter_stop = on_filter_stop,
    .wants_syscall_stops = awaits_exit,
    .on_syscall_exit = finish_call,
};
