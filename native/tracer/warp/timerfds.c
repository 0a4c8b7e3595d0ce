#include "tracer/warp/timerfds.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "common/memory.h"
#include "tracer/target/proc.h"
#include "tracer/warp/descriptors.h"
#include "tracer/warp/timer_table.h"

#define SET_TICKS _IOW('T', 0, u64)

struct held_timerfd {
    struct timer_name name;
    int copy;
    struct timerfd_state state;
    bool is_armed;
    struct deadline deadline;
    i64 interval; /* in warped time */
};

bool describe_timerfd(int tid, int descriptor, struct timerfd_state *state) {
    enum { FIELDS = 7 };
    char *text = read_fdinfo(tid, descriptor);
    if (text == NULL) {
        return false;
    }
    const char *start = strstr(text, "clockid:");
    unsigned long long ticks = 0;
    long long value[2];
    long long interval[2];
    bool is_read =
        start != NULL &&
        sscanf(start, "clockid: %d ticks: %llu settime flags: %o it_value: (%lld, %lld) it_interval: (%lld, %lld)",
               &state->clock, &ticks, &state->flags, &value[0], &value[1], &interval[0], &interval[1]) == FIELDS;
    free(text);
    if (!is_read) {
        errno = ENOENT;
        return false;
    }
    state->ticks = ticks;
    state->value = periods_after(value[1], value[0], SECOND);
    state->interval = periods_after(interval[1], interval[0], SECOND);
    return true;
}

static bool describe_if_timerfd(const struct descriptor *descriptor, struct timerfd_state *state) {
    return strcmp(descriptor->target.text, "anon_inode:[timerfd]") == 0 &&
           describe_timerfd(descriptor->holder->tracee.tid, descriptor->number, state);
}

static bool is_for_date(const struct timerfd_state *state) {
    return (state->flags & TFD_TIMER_ABSTIME) &&
           (state->clock == CLOCK_REALTIME || state->clock == CLOCK_REALTIME_ALARM);
}

static bool is_cancelled_by_step(const struct timerfd_state *state) {
    return is_for_date(state) && (state->flags & TFD_TIMER_CANCEL_ON_SET);
}

static bool would_move(const struct timerfd_state *state, bool only_for_date) {
    bool is_armed = state->value != 0 || (state->interval != 0 && state->ticks != 0);
    return (is_armed || is_cancelled_by_step(state)) && (!only_for_date || is_for_date(state));
}

static void let_go(const struct held_timerfds *held) {
    for (size_t i = 0; i < held->count; i++) {
        close(held->list[i].copy);
    }
    free(held->list);
}

/* One that has been closed meanwhile is no failure. */
static bool hold(const struct descriptor *descriptor, struct held_timerfds *held) {
    int pid = descriptor->holder->tracee.pid;
    int copy = copy_descriptor(pid, descriptor->number);
    if (copy < 0) {
        return errno == EBADF || has_begun_to_end(descriptor->holder->tracee.tid);
    }
    held->list = reallocate(held->list, (held->count + 1) * sizeof *held->list);
    held->list[held->count] = (struct held_timerfd){
        .name = {.pid = pid, .kind = TIMER_KIND_DESCRIPTOR, .id = descriptor->number}, .copy = copy};
    held->count++;
    return true;
}

static bool has_hidden_timerfd(const struct session *session) {
    FOR_EACH_TASK (task, &session->tasks) {
        FOR_EACH_TIMER(timer, session, task->tracee.tid) {
            if (timer->name.kind == TIMER_KIND_DESCRIPTOR &&
                target_of(task->tracee.tid, timer->name.id).text[0] == '\0' && errno == EACCES && !is_exiting(task)) {
                return true;
            }
        }
    }
    return false;
}

bool hold_timerfds(const struct session *session, bool only_for_date, struct held_timerfds *held) {
    *held = (struct held_timerfds){0};
    if (!*has_had_timerfd(session)) {
        return true;
    }
    /* To cancel a timerfd, we make its read fail. The filter stops reads only in a warp that is steered. */
    bool can_cancel = session->context.settings.warp.is_steered || !only_for_date;
    struct descriptor_list descriptors = list_descriptors(session);
    bool has_all = !has_hidden_timerfd(session);
    for (size_t i = 0; i < descriptors.count && has_all; i++) {
        struct timerfd_state state;
        if (describe_if_timerfd(&descriptors.list[i], &state) && would_move(&state, only_for_date)) {
            has_all = (can_cancel || !is_cancelled_by_step(&state)) && hold(&descriptors.list[i], held);
        }
    }
    free(descriptors.list);
    if (!has_all) {
        let_go(held);
    }
    return has_all;
}

static i64 nanoseconds_of(struct timespec time) {
    return periods_after(time.tv_nsec, time.tv_sec, SECOND);
}

static struct timespec timespec_of(i64 time) {
    return (struct timespec){.tv_sec = time / (i64)SECOND, .tv_nsec = time % (i64)SECOND};
}

/* A second descriptor of the same timer then finds it disarmed, and so leaves it alone. */
static void pause_timerfd(const struct session *session, struct held_timerfd *timerfd) {
    const struct warp_clocks *clocks = clocks_of(session);
    struct itimerspec old = {0};
    /* Asking first makes the kernel count the periods that have passed. */
    if (timerfd_gettime(timerfd->copy, &old) != 0 || !describe_timerfd(getpid(), timerfd->copy, &timerfd->state) ||
        nanoseconds_of(old.it_value) == 0) {
        return;
    }
    timerfd_settime(timerfd->copy, (int)timerfd->state.flags, &(struct itimerspec){0}, &old);
    i64 left = warped_span(clocks->rate, nanoseconds_of(old.it_value));
    timerfd->is_armed = true;
    timerfd->deadline = deadline_after(clocks, left);
    if (is_for_date(&timerfd->state)) {
        i64 date = periods_after(read_warped_clock(clocks, CLOCK_REALTIME), 1, left);
        timerfd->deadline = deadline_at(clocks, CLOCK_REALTIME, date);
    }
    const struct timer *known = find_timer(session, timerfd->name);
    timerfd->interval = warped_span(clocks->rate, timerfd->state.interval);
    if (known != NULL && known->setting.true_interval == timerfd->state.interval) {
        timerfd->interval = known->setting.interval;
    }
}

void pause_timerfds(const struct session *session, const struct held_timerfds *held) {
    for (size_t i = 0; i < held->count; i++) {
        pause_timerfd(session, &held->list[i]);
    }
}

static void arm(const struct session *session, const struct held_timerfd *timerfd, struct deadline deadline) {
    const struct warp_clocks *clocks = clocks_of(session);
    i64 true_interval = true_span(clocks->rate, timerfd->interval);
    i64 value = true_span(clocks->rate, time_left(clocks, deadline));
    if (timerfd->state.flags & TFD_TIMER_ABSTIME) {
        value = true_deadline_on(clocks, deadline, timerfd->state.clock);
    } else if (value < 1) {
        value = 1;
    }
    struct itimerspec setting = {.it_interval = timespec_of(true_interval), .it_value = timespec_of(value)};
    timerfd_settime(timerfd->copy, (int)timerfd->state.flags, &setting, NULL);
    struct timer_setting *known = &find_or_add_timer(session, timerfd->name)->setting;
    known->interval = timerfd->interval;
    known->true_interval = true_interval;
}

/* Arming clears the count of expiries, so those that were unread and those that have now fallen due are put back. */
static void resume_timerfd(const struct session *session, const struct held_timerfd *timerfd) {
    struct deadline next = timerfd->deadline;
    i64 overdue = -time_left(clocks_of(session), next);
    u64 ticks = timerfd->state.ticks;
    if (overdue >= 0 && timerfd->interval != 0) {
        i64 periods = overdue / timerfd->interval + 1;
        next.time = periods_after(next.time, periods, timerfd->interval);
        ticks += periods;
    }
    arm(session, timerfd, next);
    /* Without checkpoint and restore in the kernel, only a deadline in the past makes expiries. */
    if (ticks != 0 && ioctl(timerfd->copy, SET_TICKS, &ticks) != 0) {
        next.time = periods_after(next.time, -(i64)ticks, timerfd->interval);
        arm(session, timerfd, next);
    }
}

void resume_timerfds(const struct session *session, const struct held_timerfds *held, bool is_step) {
    for (size_t i = 0; i < held->count; i++) {
        if (held->list[i].is_armed) {
            resume_timerfd(session, &held->list[i]);
        }
    }
    /* An expiry makes it readable, and follow_timerfd_read() turns that into the error. */
    for (size_t i = 0; is_step && i < held->count; i++) {
        const struct held_timerfd *timerfd = &held->list[i];
        if (is_cancelled_by_step(&timerfd->state)) {
            find_or_add_timer(session, timerfd->name)->is_cancelled = ioctl(timerfd->copy, SET_TICKS, &(u64){1}) == 0;
        }
    }
    let_go(held);
}

i64 time_to_first_timerfd(const struct session *session) {
    i64 first = END_OF_TIME;
    if (!*has_had_timerfd(session)) {
        return first;
    }
    struct descriptor_list descriptors = list_descriptors(session);
    for (size_t i = 0; i < descriptors.count; i++) {
        struct timerfd_state state;
        if (describe_if_timerfd(&descriptors.list[i], &state) && state.value != 0 && state.value < first) {
            first = state.value;
        }
    }
    free(descriptors.list);
    if (first == END_OF_TIME) {
        return first;
    }
    return warped_span(clocks_of(session)->rate, first);
}

static struct timer_name name_in_read(const struct call *call) {
    return (struct timer_name){
        .pid = call->task->tracee.pid, .kind = TIMER_KIND_DESCRIPTOR, .id = (i32)argument(call, 1)};
}

static i64 end_read(struct call *call, i64 result) {
    struct timer *timer = find_timer(call->session, name_in_read(call));
    struct timerfd_state state;
    if (result < 0 || timer == NULL || !timer->is_cancelled) {
        return result;
    }
    timer->is_cancelled = false;
    if (!describe_timerfd(call->task->tracee.tid, timer->name.id, &state) || !is_cancelled_by_step(&state)) {
        return result;
    }
    return -ECANCELED;
}

void follow_timerfd_read(struct call *call) {
    struct timerfd_state state;
    if (*has_had_timerfd(call->session) && describe_timerfd(call->task->tracee.tid, name_in_read(call).id, &state) &&
        is_for_date(&state)) {
        call->on_exit = end_read;
    }
}
