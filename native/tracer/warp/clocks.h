/* The warp's clocks, and the conversions between their time and true time. Every process of the tree shares them. */
#ifndef WARP_CLOCKS_H
#define WARP_CLOCKS_H

#include "tracer/process/session.h"

struct warp_clocks {
    u32 warped; /* a bit for each id */
    u64 rate;
    bool is_frozen; /* the wall clocks */
    u64 changes;    /* how many there have been */
    struct clock_map maps[WARPED_CLOCK_ROOM];
    struct clock_map missed; /* how much time the wall clocks have missed by being frozen */
};

struct warp_clocks *clocks_of(const struct session *session);

/* They start as the settings say. */
void start_clocks(struct session *session);

bool is_change_in_range(const struct warp_clocks *clocks, const struct clock_change *change);

/* This changes what every process reads, but leaves their waits and timers as they are. */
void change_clocks(struct session *session, const struct clock_change *change);

/* Give the maps to the hook that uses this arena. */
void publish_clocks(const struct warp_clocks *clocks, struct arena *arena);

static inline bool has_warped_bit(u32 warped, i32 clock) {
    return clock >= 0 && clock < WARPED_CLOCK_ROOM && has_bit(warped, clock);
}

static inline bool is_warped(const struct warp_clocks *clocks, i32 clock) {
    return has_warped_bit(clocks->warped, clock);
}

/* Whether spans of time are warped, or only dates. */
static inline bool warps_spans(u32 warped) {
    return has_bit(warped, ID_OF_CLOCK_MONOTONIC);
}

/* In nanoseconds, or minus an errno if this machine lacks the clock. */
i64 read_true_clock(i32 clock);
i64 read_warped_clock(const struct warp_clocks *clocks, i32 clock);

/* The result is rounded up, so that no wait ends early. Both stop at END_OF_TIME. */
i64 true_span(u64 rate, i64 warped);
i64 warped_span(u64 rate, i64 true_time);

/* A moment on a warped clock. A frozen clock would never reach it, so there it stands for the span that was left. */
struct deadline {
    i32 clock;
    i64 time;
    i64 missed; /* the reading of the map of that name when the deadline was set */
};

struct deadline deadline_at(const struct warp_clocks *clocks, i32 clock, i64 time);
struct deadline deadline_after(const struct warp_clocks *clocks, i64 span);

/* In warped time. It is negative if the deadline has passed. */
i64 time_left(const struct warp_clocks *clocks, struct deadline deadline);

/* When the deadline falls on the true clock of the same id. It is at least 1, since 0 would disarm a timer. */
i64 true_deadline(const struct warp_clocks *clocks, struct deadline deadline);

/* The same, on any true clock. */
i64 true_deadline_on(const struct warp_clocks *clocks, struct deadline deadline, i32 true_clock);

/* The same on CLOCK_MONOTONIC, but it may be negative. */
i64 true_monotonic_moment(const struct warp_clocks *clocks, struct deadline deadline);

/* The kernel takes no time before its clock's zero. So a periodic timer's first expiry moves on, and keeps its phase.
 */
void skip_periods_before_true_clock(const struct warp_clocks *clocks, struct deadline *first, i64 interval,
                                    i32 true_clock);

/* So many periods later, or END_OF_TIME. */
i64 periods_after(i64 time, i64 count, i64 period);

#endif
