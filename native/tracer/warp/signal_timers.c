#include "tracer/warp/signal_timers.h"

#include <stdlib.h>
#include <sys/time.h>

#include "tracer/target/inject.h"
#include "tracer/warp/memory.h"
#include "tracer/warp/queued_expiries.h"
#include "tracer/warp/times.h"

/* Two translations of the same deadline differ by less than this, in true time. */
enum { SAME_MOMENT = 100 * MICROSECOND };

/* The setting from its next expiry on. It is not armed if there will be none. */
static struct timer_setting what_is_left_of(const struct timer *timer) {
    struct timer_setting setting = timer->setting;
    i64 overdue = read_true_clock(CLOCK_MONOTONIC) - setting.true_first;
    setting.is_armed &= timer->name.kind != TIMER_KIND_DESCRIPTOR && (overdue < 0 || setting.true_interval != 0);
    if (setting.is_armed && overdue >= 0) {
        i64 periods = overdue / setting.true_interval + 1;
        setting.first.time = periods_after(setting.first.time, periods, setting.interval);
        setting.true_first = periods_after(setting.true_first, periods, setting.true_interval);
    }
    return setting;
}

static enum known_syscall setter_of(const struct timer *timer) {
    if (timer->name.kind == TIMER_KIND_INTERVAL) {
        return KNOWN_SETITIMER;
    }
    return timer->setting.setter;
}

static i64 true_interval_now(const struct warp_clocks *clocks, const struct timer *timer) {
    return round_up(time_arguments_of(setter_of(timer)).format, true_span(clocks->rate, timer->setting.interval));
}

static bool is_stale(const struct warp_clocks *clocks, struct timer *timer) {
    struct timer_setting left = what_is_left_of(timer);
    if (!left.is_armed || left.changes == clocks->changes) {
        return false;
    }
    i64 shift = true_monotonic_moment(clocks, left.first) - left.true_first;
    if (llabs(shift) < SAME_MOMENT && true_interval_now(clocks, timer) == left.true_interval) {
        timer->setting.changes = clocks->changes;
        return false;
    }
    return true;
}

/* 0 if any thread of the process may set it. Otherwise only that one can see its queued signal. */
static int thread_for(const struct session *session, const struct timer *timer) {
    const struct task *target = find_task(&session->tasks, timer->target);
    if (target == NULL || target->tracee.pid != timer->name.pid || is_exiting(target)) {
        return 0;
    }
    return timer->target;
}

bool find_stale_timer(const struct session *session, int pid, int *thread) {
    FOR_EACH_TIMER(timer, session, pid) {
        if (is_stale(clocks_of(session), timer)) {
            *thread = thread_for(session, timer);
            return true;
        }
    }
    return false;
}

static bool is_stale_for(const struct session *session, const struct task *task, struct timer *timer) {
    int thread = thread_for(session, timer);
    return (thread == 0 || thread == task->tracee.tid) && is_stale(clocks_of(session), timer);
}

bool has_stale_timers(const struct session *session, const struct task *task) {
    FOR_EACH_TIMER(timer, session, task->tracee.pid) {
        if (is_stale_for(session, task, timer)) {
            return true;
        }
    }
    return false;
}

/* An interval timer takes only a span, and counts no overruns. So one that is overdue starts again from now. */
static i64 value_for_kernel(const struct warp_clocks *clocks, struct timer *timer) {
    struct timer_setting *setting = &timer->setting;
    if (timer->name.kind == TIMER_KIND_POSIX) {
        skip_periods_before_true_clock(clocks, &setting->first, setting->interval, timer->true_clock);
        return true_deadline_on(clocks, setting->first, timer->true_clock);
    }
    i64 left = time_left(clocks, setting->first);
    if (left > 0) {
        return true_span(clocks->rate, left);
    }
    setting->first = deadline_after(clocks, 0);
    return 1;
}

/* The program has made this very syscall, so its own filters allow it. */
static void rearm(struct session *session, const struct task *task, struct injection *injection, struct timer *timer) {
    const struct warp_clocks *clocks = clocks_of(session);
    const struct registers *registers = &injection->saved_registers;
    struct timer_setting *setting = &timer->setting;
    *setting = what_is_left_of(timer);
    setting->first.time = periods_after(setting->first.time, -timer->undelivered, setting->interval);
    timer->undelivered = 0;
    setting->true_interval = true_interval_now(clocks, timer);
    setting->changes = clocks->changes;
    i64 times[TIMES_IN_SETTING] = {
        [TIMER_INTERVAL] = setting->true_interval, [TIMER_VALUE] = value_for_kernel(clocks, timer)};
    setting->true_first = true_monotonic_moment(clocks, setting->first);

    struct time_arguments places = time_arguments_of(setter_of(timer));
    struct encoded_times encoded = encode_timeouts(places.format, registers->abi, times, TIMES_IN_SETTING);
    word arguments[SYSCALL_ARGUMENTS] = {timer->name.id};
    arguments[places.time - 1] =
        write_below(session, task, stack_pointer(registers) - RED_ZONE, encoded.bytes, encoded.size);
    if (places.flags != 0) {
        arguments[places.flags - 1] = FLAG_OF_DEADLINE;
    }
    if (inject(injection, setter_of(timer), arguments) != 0) {
        give_up(session, task, PROBLEM_UNKNOWN_TIMER);
    }
}

void rearm_stale_timers(struct session *session, struct task *task) {
    struct injection injection;
    const struct placement *placement = &task->space->hook.placement;
    if (!is_hooked(task->space) ||
        !begin_injection(&injection, &task->tracee, placement->vdso + placement->vdso_size)) {
        give_up(session, task, PROBLEM_UNKNOWN_TIMER);
        return;
    }
    injection.leaves_at_entry = true;
    FOR_EACH_TIMER(timer, session, task->tracee.pid) {
        if (timer->signal != 0 && is_stale_for(session, task, timer)) {
            take_queued_expiries(session, task, &injection, timer->signal);
        }
    }
    FOR_EACH_TIMER(timer, session, task->tracee.pid) {
        if (timer->undelivered != 0 || is_stale_for(session, task, timer)) {
            rearm(session, task, &injection, timer);
        }
    }
    end_injection(&injection);
}

i64 time_to_first_signal_timer(const struct session *session, int pid) {
    i64 first = END_OF_TIME;
    FOR_EACH_TIMER(timer, session, pid) {
        struct timer_setting left = what_is_left_of(timer);
        if (left.is_armed && time_left(clocks_of(session), left.first) < first) {
            first = time_left(clocks_of(session), left.first);
        }
    }
    return first;
}
