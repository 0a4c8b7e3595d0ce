#include "tracer/warp/clocks.h"

#include <errno.h>
#include <time.h>

#define YEAR (365LL * 24 * 60 * 60 * (i64)SECOND)

/* The clocks that run by themselves. Each of the others is one of these, read in another way. */
static const i32 bases[WARPED_CLOCK_ROOM] = {
    [CLOCK_REALTIME] = CLOCK_REALTIME,           [CLOCK_REALTIME_COARSE] = CLOCK_REALTIME,
    [CLOCK_REALTIME_ALARM] = CLOCK_REALTIME,     [CLOCK_TAI] = CLOCK_TAI,
    [CLOCK_MONOTONIC] = CLOCK_MONOTONIC,         [CLOCK_MONOTONIC_COARSE] = CLOCK_MONOTONIC,
    [CLOCK_BOOTTIME] = CLOCK_BOOTTIME,           [CLOCK_BOOTTIME_ALARM] = CLOCK_BOOTTIME,
    [CLOCK_MONOTONIC_RAW] = CLOCK_MONOTONIC_RAW,
};

static bool is_wall_clock(i32 clock) {
    return bases[clock] == CLOCK_REALTIME || clock == CLOCK_TAI;
}

static bool is_coarse(i32 clock) {
    return clock == CLOCK_REALTIME_COARSE || clock == CLOCK_MONOTONIC_COARSE;
}

struct warp_clocks *clocks_of(const struct session *session) {
    static const struct state_key key = {.size = sizeof(struct warp_clocks)};
    return state_of_feature(session->states, &key);
}

static i64 within_time(__int128 time) {
    if (time > END_OF_TIME) {
        return END_OF_TIME;
    }
    if (time < -END_OF_TIME) {
        return -END_OF_TIME;
    }
    return (i64)time;
}

i64 true_span(u64 rate, i64 warped) {
    __int128 scaled = (__int128)warped * (i64)TRUE_RATE;
    if (warped > 0) {
        scaled += rate - 1;
    }
    return within_time(scaled / (i64)rate);
}

i64 warped_span(u64 rate, i64 true_time) {
    return within_time((__int128)true_time * (i64)rate / (i64)TRUE_RATE);
}

i64 read_true_clock(i32 clock) {
    struct timespec time;
    if (clock_gettime(clock, &time) != 0) {
        return -errno;
    }
    return time.tv_sec * (i64)SECOND + time.tv_nsec;
}

i64 read_warped_clock(const struct warp_clocks *clocks, i32 clock) {
    const struct clock_map *map = &clocks->maps[clock];
    i64 time = read_true_clock((i32)map->source);
    if (time < 0) {
        return time;
    }
    return warped_time(map, time);
}

static struct clock_map new_map(i32 source, i64 true_start, i64 start, u64 rate) {
    struct clock_map map = {
        .true_start = true_start, .start = start, .rate = rate, .lifetime = END_OF_TIME, .source = source};
    if (rate != 0) {
        map.lifetime = true_span(rate, END_OF_TIME - start);
    }
    /* The quicker way neither hides a coarse clock's lag nor stops at the end of time. */
    map.is_shift = rate == TRUE_RATE && !is_coarse(source) && map.lifetime > YEAR;
    map.shift_seconds = (start - true_start) / (i64)SECOND;
    map.shift_nanoseconds = (start - true_start) % (i64)SECOND;
    if (map.shift_nanoseconds < 0) {
        map.shift_seconds--;
        map.shift_nanoseconds += (i64)SECOND;
    }
    return map;
}

/* One moment, on each base clock. */
struct moment {
    i64 on[WARPED_CLOCK_ROOM];
};

static struct moment true_moment(void) {
    struct moment moment = {0};
    for (i32 clock = 0; clock < WARPED_CLOCK_ROOM; clock++) {
        if (bases[clock] == clock) {
            moment.on[clock] = read_true_clock(clock);
        }
    }
    /* The two differ by whole seconds. A high rate would magnify the gap between our readings. */
    i64 leap_seconds = (moment.on[CLOCK_TAI] - moment.on[CLOCK_REALTIME]) / (i64)SECOND;
    moment.on[CLOCK_TAI] = moment.on[CLOCK_REALTIME] + leap_seconds * (i64)SECOND;
    return moment;
}

/* From the true moment on, the clocks run from the warped one. */
static void draw_maps(struct warp_clocks *clocks, const struct moment *truth, const struct moment *warped) {
    for (i32 clock = 0; clock < WARPED_CLOCK_ROOM; clock++) {
        i32 base = bases[clock];
        u64 rate = clocks->rate;
        if (clocks->is_frozen && is_wall_clock(clock)) {
            rate = 0;
        }
        /* A high rate would magnify a coarse clock's lag too. */
        i32 source = clock;
        if (is_coarse(clock) && rate > TRUE_RATE) {
            source = base;
        }
        clocks->maps[clock] = new_map(source, truth->on[base], warped->on[base], rate);
    }
    i64 missed = warped_time(&clocks->missed, truth->on[CLOCK_MONOTONIC]);
    u64 missed_rate = clocks->rate - clocks->maps[CLOCK_REALTIME].rate;
    clocks->missed = new_map(CLOCK_MONOTONIC, truth->on[CLOCK_MONOTONIC], missed, missed_rate);
}

static void set_date(struct moment *moment, i64 date) {
    i64 leap_seconds = moment->on[CLOCK_TAI] - moment->on[CLOCK_REALTIME];
    moment->on[CLOCK_REALTIME] = date;
    moment->on[CLOCK_TAI] = within_time((__int128)date + leap_seconds);
}

void start_clocks(struct session *session) {
    const struct warp_settings *settings = &session->context.settings.warp;
    struct warp_clocks *clocks = clocks_of(session);
    *clocks = (struct warp_clocks){
        .warped = settings->clocks,
        .rate = settings->rate,
        .is_frozen = settings->is_frozen,
        .missed.lifetime = END_OF_TIME,
    };
    struct moment truth = true_moment();
    struct moment warped = truth;
    if (settings->is_date) {
        set_date(&warped, settings->wall_ns);
    } else {
        set_date(&warped, within_time((__int128)truth.on[CLOCK_REALTIME] + settings->wall_ns));
    }
    draw_maps(clocks, &truth, &warped);
}

void publish_clocks(const struct warp_clocks *clocks, struct arena *arena) {
    for (i32 clock = 0; clock < WARPED_CLOCK_ROOM; clock++) {
        arena->warp.maps[clock] = clocks->maps[clock];
    }
}

static __int128 date_after(i64 date, bool is_frozen, const struct clock_change *change) {
    __int128 result = change->step_ns;
    if (!change->is_date) {
        result += date;
    }
    if (is_frozen && change->keeps_frozen_date) {
        return result;
    }
    return result + change->advance_ns;
}

bool is_change_in_range(const struct warp_clocks *clocks, const struct clock_change *change) {
    __int128 date = date_after(read_warped_clock(clocks, CLOCK_REALTIME), clocks->is_frozen, change);
    __int128 uptime = (__int128)read_warped_clock(clocks, CLOCK_BOOTTIME) + change->advance_ns;
    return date >= 0 && date < END_OF_TIME && uptime < END_OF_TIME;
}

static void step_generations(const struct session *session) {
    for (struct region *region = session->open_regions; region != NULL; region = region->next_open) {
        __atomic_add_fetch(&region->arena->warp.generation, 1, __ATOMIC_SEQ_CST);
    }
}

/* While the generations are odd, every hook asks us by a syscall. So no process can read an old map after the true
 * moment of the change, and no clock goes back. */
void change_clocks(struct session *session, const struct clock_change *change) {
    struct warp_clocks *clocks = clocks_of(session);
    step_generations(session);
    struct moment truth = true_moment();
    struct moment warped = {0};
    for (i32 clock = 0; clock < WARPED_CLOCK_ROOM; clock++) {
        if (bases[clock] == clock) {
            warped.on[clock] = warped_time(&clocks->maps[clock], truth.on[clock]);
        }
        if (bases[clock] == clock && !is_wall_clock(clock)) {
            warped.on[clock] = within_time((__int128)warped.on[clock] + change->advance_ns);
        }
    }
    set_date(&warped, within_time(date_after(warped.on[CLOCK_REALTIME], clocks->is_frozen, change)));
    if (clocks->is_frozen && change->keeps_frozen_date) {
        clocks->missed.start += change->advance_ns;
    }
    if (change->rate != 0) {
        clocks->rate = change->rate;
    }
    clocks->is_frozen = (clocks->is_frozen || change->freezes) && !change->thaws;
    clocks->changes++;
    draw_maps(clocks, &truth, &warped);
    for (struct region *region = session->open_regions; region != NULL; region = region->next_open) {
        publish_clocks(clocks, region->arena);
    }
    step_generations(session);
}

static i64 missed_so_far(const struct warp_clocks *clocks) {
    return warped_time(&clocks->missed, read_true_clock(CLOCK_MONOTONIC));
}

struct deadline deadline_at(const struct warp_clocks *clocks, i32 clock, i64 time) {
    return (struct deadline){.clock = bases[clock], .time = time, .missed = missed_so_far(clocks)};
}

struct deadline deadline_after(const struct warp_clocks *clocks, i64 span) {
    i64 time = within_time((__int128)read_warped_clock(clocks, CLOCK_MONOTONIC) + span);
    return (struct deadline){.clock = CLOCK_MONOTONIC, .time = time};
}

/* Sets `true_now` to the reading of the true clock from which the result counts. */
static i64 measure_time_left(const struct warp_clocks *clocks, struct deadline deadline, i64 *true_now) {
    i64 missed = 0;
    if (clocks->is_frozen && is_wall_clock(deadline.clock)) {
        missed = missed_so_far(clocks) - deadline.missed;
    }
    *true_now = read_true_clock(deadline.clock);
    return within_time((__int128)deadline.time - warped_time(&clocks->maps[deadline.clock], *true_now) - missed);
}

i64 time_left(const struct warp_clocks *clocks, struct deadline deadline) {
    i64 true_now = 0;
    return measure_time_left(clocks, deadline, &true_now);
}

i64 periods_after(i64 time, i64 count, i64 period) {
    return within_time(time + (__int128)count * period);
}

i64 true_monotonic_moment(const struct warp_clocks *clocks, struct deadline deadline) {
    i64 left = true_span(clocks->rate, time_left(clocks, deadline));
    return within_time((__int128)read_true_clock(CLOCK_MONOTONIC) + left);
}

void skip_periods_before_true_clock(const struct warp_clocks *clocks, struct deadline *first, i64 interval,
                                    i32 true_clock) {
    __int128 too_early =
        -(__int128)time_left(clocks, *first) - warped_span(clocks->rate, read_true_clock(bases[true_clock]));
    if (interval != 0 && too_early > 0) {
        first->time = periods_after(first->time, (i64)(too_early / interval) + 1, interval);
    }
}

i64 true_deadline(const struct warp_clocks *clocks, struct deadline deadline) {
    return true_deadline_on(clocks, deadline, deadline.clock);
}

i64 true_deadline_on(const struct warp_clocks *clocks, struct deadline deadline, i32 true_clock) {
    i64 true_now = 0;
    i64 left = measure_time_left(clocks, deadline, &true_now);
    if (bases[true_clock] != deadline.clock) {
        true_now = read_true_clock(bases[true_clock]);
    }
    i64 time = within_time((__int128)true_now + true_span(clocks->rate, left));
    if (time < 1) {
        return 1;
    }
    return time;
}
