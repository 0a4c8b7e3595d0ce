#include "tracer/warp/timers.h"

#include <errno.h>
#include <sys/time.h>

#include "tracer/warp/memory.h"
#include "tracer/warp/substitutes.h"
#include "tracer/warp/timer_table.h"
#include "tracer/warp/timerfds.h"
#include "tracer/warp/times.h"

enum { NO_CLOCK = -1 };

/* The setting that a task's open call is to make, if it succeeds. */
static struct timer_setting *next_setting_of(const struct task *task) {
    static const struct state_key key = {.size = sizeof(struct timer_setting)};
    return state_of_feature(task->features, &key);
}

static struct timer_name name_of_timer(const struct call *call) {
    struct timer_name name = {.pid = call->task->tracee.pid, .kind = call->times.timer_kind};
    if (call->syscall.known != KNOWN_ALARM) {
        name.id = (i32)argument(call, 1);
    }
    return name;
}

static bool is_deadline(const struct call *call) {
    return (argument(call, call->times.flags) & FLAG_OF_DEADLINE) != 0;
}

static i32 clock_of_timerfd(const struct call *call, int descriptor) {
    struct timerfd_state state;
    if (describe_timerfd(call->task->tracee.tid, descriptor, &state)) {
        return state.clock;
    }
    if (errno == ENOENT) {
        return NO_CLOCK;
    }
    const struct timer *created = find_timer(call->session, name_of_timer(call));
    if (created != NULL && created->has_clock) {
        return created->clock;
    }
    give_up(call->session, call->task, PROBLEM_UNKNOWN_TIMER);
    return NO_CLOCK;
}

/* NO_CLOCK if there is no such timer, or it counts CPU time. */
static i32 clock_of_timer(const struct call *call, struct timer_name name) {
    if (name.kind == TIMER_KIND_POSIX) {
        const struct timer *timer = find_timer(call->session, name);
        if (timer == NULL) {
            return NO_CLOCK;
        }
        return timer->clock;
    }
    if (name.kind == TIMER_KIND_INTERVAL && name.id != ITIMER_REAL) {
        return NO_CLOCK;
    }
    /* Otherwise it makes no difference which clock that is. */
    if (is_deadline(call)) {
        return clock_of_timerfd(call, name.id);
    }
    return CLOCK_MONOTONIC;
}

/* A timer that is armed never reads as 0. */
static i64 warped_value(const struct call *call, i64 true_value) {
    i64 value = warped_span(call->clocks->rate, true_value);
    if (true_value != 0 && value < unit_of(call->times.format)) {
        return unit_of(call->times.format);
    }
    return value;
}

/* The kernel has written a setting in true time. The program gets back the very interval that it gave. */
static void warp_old_setting(const struct call *call, word address, const struct timer *timer) {
    i64 times[TIMES_IN_SETTING];
    if (!read_times(call, call->times.format, address, times, TIMES_IN_SETTING)) {
        return;
    }
    if (timer != NULL && timer->setting.true_interval == times[TIMER_INTERVAL]) {
        times[TIMER_INTERVAL] = timer->setting.interval;
    } else {
        times[TIMER_INTERVAL] = warped_value(call, times[TIMER_INTERVAL]);
    }
    times[TIMER_VALUE] = warped_value(call, times[TIMER_VALUE]);
    write_times(call, call->times.format, address, times, TIMES_IN_SETTING);
}

static i64 end_timer_call(struct call *call, i64 result) {
    if (result != 0) {
        return result;
    }
    struct timer_name name = name_of_timer(call);
    warp_old_setting(call, argument(call, call->times.result), find_timer(call->session, name));
    if (!call->is_changed) {
        return result;
    }
    struct timer *timer = find_or_add_timer(call->session, name);
    timer->setting = *next_setting_of(call->task);
    timer->is_cancelled = false;
    return result;
}

static i32 true_clock_of_timer(const struct call *call, i32 clock) {
    const struct timer *timer = find_timer(call->session, name_of_timer(call));
    if (timer != NULL && timer->name.kind == TIMER_KIND_POSIX) {
        return timer->true_clock;
    }
    return clock;
}

/* Returns where the translated setting lies. */
static word translate_setting(struct call *call, enum time_format format, i32 clock, const i64 *times) {
    const struct warp_clocks *clocks = call->clocks;
    struct timer_setting *setting = next_setting_of(call->task);
    *setting = (struct timer_setting){
        .is_armed = times[TIMER_VALUE] != 0,
        .first = deadline_after(clocks, times[TIMER_VALUE]),
        .interval = times[TIMER_INTERVAL],
        .true_interval = round_up(format, true_span(clocks->rate, times[TIMER_INTERVAL])),
        .changes = clocks->changes,
        .setter = call->syscall.known,
    };
    i64 true_times[TIMES_IN_SETTING] = {
        [TIMER_INTERVAL] = setting->true_interval, [TIMER_VALUE] = true_span(clocks->rate, times[TIMER_VALUE])};
    if (setting->is_armed && is_deadline(call)) {
        i32 true_clock = true_clock_of_timer(call, clock);
        setting->first = deadline_at(clocks, clock, times[TIMER_VALUE]);
        skip_periods_before_true_clock(clocks, &setting->first, setting->interval, true_clock);
        true_times[TIMER_VALUE] = true_deadline_on(clocks, setting->first, true_clock);
    }
    setting->true_first = true_monotonic_moment(clocks, setting->first);
    return copy_timeouts_to_stack(call, format, true_times, TIMES_IN_SETTING);
}

/* The seconds that were left of the previous alarm: rounded as by the kernel, which never makes them 0. */
static i64 end_alarm(struct call *call, i64 result) {
    i64 old[TIMES_IN_SETTING] = {[TIMER_VALUE] = result * (i64)SECOND};
    if (call->for_kernel == KNOWN_SETITIMER) {
        read_times(call, TIME_AS_TIMEVAL, call->arguments_for_kernel[2], old, TIMES_IN_SETTING);
    }
    find_or_add_timer(call->session, name_of_timer(call))->setting = *next_setting_of(call->task);
    return warped_value(call, old[TIMER_VALUE]) / (i64)(SECOND / 2) -
           warped_value(call, old[TIMER_VALUE]) / (i64)SECOND;
}

static void translate_alarm(struct call *call) {
    i64 times[TIMES_IN_SETTING] = {[TIMER_VALUE] = (u32)argument(call, 1) * (i64)SECOND};
    const i64 room_for_old[TIMES_IN_SETTING] = {0};
    word setting = translate_setting(call, TIME_AS_TIMEVAL, CLOCK_MONOTONIC, times);
    if (may_substitute(call->session, call->syscall.abi, KNOWN_SETITIMER)) {
        replace_syscall(call, KNOWN_SETITIMER);
        change_argument(call, 1, ITIMER_REAL);
        change_argument(call, 2, setting);
        change_argument(call, 3, copy_timeouts_to_stack(call, TIME_AS_TIMEVAL, room_for_old, TIMES_IN_SETTING));
    } else {
        i64 value = round_up(TIME_AS_SECONDS, true_span(call->clocks->rate, times[TIMER_VALUE]));
        if (value > latest_time(TIME_AS_SECONDS, call->syscall.abi)) {
            value = latest_time(TIME_AS_SECONDS, call->syscall.abi);
        }
        change_argument(call, 1, value / (i64)SECOND);
    }
    call->on_exit = end_alarm;
}

void translate_timer(struct call *call) {
    const struct time_arguments *places = &call->times;
    if (call->syscall.known == KNOWN_ALARM) {
        translate_alarm(call);
        return;
    }
    *has_had_timerfd(call->session) |= places->timer_kind == TIMER_KIND_DESCRIPTOR;
    i32 clock = clock_of_timer(call, name_of_timer(call));
    if (!is_warped(call->clocks, clock)) {
        return;
    }
    i64 times[TIMES_IN_SETTING];
    if (read_times(call, places->format, argument(call, places->time), times, TIMES_IN_SETTING)) {
        change_argument(call, places->time, translate_setting(call, places->format, clock, times));
    }
    call->on_exit = end_timer_call;
}

static void read_notification(const struct call *call, struct timer *timer) {
    /* What follows the value in a struct sigevent. */
    struct {
        int signal;
        int kind;
        int tid;
    } event = {.signal = SIGALRM, .kind = SIGEV_SIGNAL};
    if (argument(call, 2) != 0) {
        read_memory(call->session, call->task, argument(call, 2) + word_size_of(call->syscall.abi), &event,
                    sizeof event);
    }
    if (event.kind != SIGEV_NONE) {
        timer->signal = event.signal;
    }
    if (event.kind == SIGEV_THREAD_ID) {
        timer->target = event.tid;
    }
}

static i64 end_timer_create(struct call *call, i64 result) {
    struct timer_name name = {.pid = call->task->tracee.pid, .kind = TIMER_KIND_POSIX};
    if (result == 0 && read_memory(call->session, call->task, argument(call, 3), &name.id, sizeof name.id)) {
        struct timer *timer = find_or_add_timer(call->session, name);
        timer->clock = (i32)argument(call, 1);
        timer->true_clock = (i32)call->arguments_for_kernel[0];
        read_notification(call, timer);
    }
    return result;
}

/* After an advance, a timer is armed for a moment in the past, so that the kernel counts its overruns. Only the true
 * date reaches back far enough for that. */
void note_new_timer(struct call *call) {
    i32 clock = (i32)argument(call, 1);
    if (call->session->context.settings.warp.is_steered && (clock == CLOCK_MONOTONIC || clock == CLOCK_BOOTTIME)) {
        change_argument(call, 1, CLOCK_REALTIME);
    }
    call->on_exit = end_timer_create;
}

void note_deleted_timer(struct call *call) {
    struct timer_name name = {.pid = call->task->tracee.pid, .kind = TIMER_KIND_POSIX, .id = (i32)argument(call, 1)};
    delete_timer(call->session, name);
}

static i64 end_timerfd_create(struct call *call, i64 result) {
    struct timer_name name = {.pid = call->task->tracee.pid, .kind = TIMER_KIND_DESCRIPTOR, .id = (i32)result};
    if (result >= 0) {
        delete_timer(call->session, name);
        struct timer *timer = find_or_add_timer(call->session, name);
        timer->has_clock = true;
        timer->clock = (i32)argument(call, 1);
    }
    return result;
}

void note_new_timerfd(struct call *call) {
    call->on_exit = end_timerfd_create;
}
