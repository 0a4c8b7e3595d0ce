/* How a true clock is mapped to a warped one. The hook and the tracer compile the same arithmetic, so they agree. */
#ifndef PROTOCOL_WARP_H
#define PROTOCOL_WARP_H

#include "protocol/types.h"

/* A time is a number of nanoseconds, as in the kernel. So the last date falls in the year 2262. */
#define END_OF_TIME 0x7fffffffffffffffLL

/* A rate is a fixed-point number. */
enum { RATE_FRACTION_BITS = 32 };
#define TRUE_RATE (1ULL << RATE_FRACTION_BITS)

/* No clock with a higher id is warped. */
enum { WARPED_CLOCK_ROOM = 12 };

/* With this as its third argument, clock_gettime passes the warp's filter, and gives the true time. */
enum { ASKS_FOR_TRUE_TIME = 0x5d0c10c5 };

/* A coarse clock lags its fine one by a tick, which is shorter than this. */
#define LONGEST_LAG ((i64)SECOND)

struct clock_map {
    i64 true_start;
    i64 start;    /* what the warped clock read at that moment */
    u64 rate;     /* 0 for a frozen clock */
    i64 lifetime; /* so long after the start, in true time, the warped clock stops at END_OF_TIME */
    u32 source;   /* the true clock that is read */
    /* If the map only adds a constant, the hook takes a quicker way. The nanoseconds are from 0 up to a second. */
    u32 is_shift;
    i64 shift_seconds;
    i64 shift_nanoseconds;
    u64 unused;
};

/* In an arena. While the tracer changes the maps, the generation is odd, and the hook asks it by a syscall. */
struct published_warp {
    u32 generation;
    u32 unused;
    struct clock_map maps[WARPED_CLOCK_ROOM];
};

/* Rounded down. 32-bit code has no wider integers, so it works in halves. */
ALWAYS_INLINE u64 at_rate(u64 span, u64 rate) {
#ifdef __SIZEOF_INT128__
    return (u64)((unsigned __int128)span * rate >> RATE_FRACTION_BITS);
#else
    u64 low = (u32)span;
    return (span >> RATE_FRACTION_BITS) * rate + low * (rate >> RATE_FRACTION_BITS) +
           (low * (u32)rate >> RATE_FRACTION_BITS);
#endif
}

ALWAYS_INLINE i64 warped_time(const volatile struct clock_map *map, i64 true_time) {
    i64 elapsed = true_time - map->true_start;
    if (elapsed >= 0 && elapsed < map->lifetime) {
        return map->start + (i64)at_rate(elapsed, map->rate);
    }
    if (elapsed >= 0) {
        return END_OF_TIME;
    }
    /* Either a coarse clock lags, or the machine's own clock has been set back. */
    if (elapsed > -LONGEST_LAG || map->rate == 0 || map->start + elapsed < 0) {
        return map->start;
    }
    return map->start + elapsed;
}

#endif
