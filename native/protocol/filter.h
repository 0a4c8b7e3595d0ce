/* Which calls the user has asked to see. Python fills the filter in, and the tracer applies it. */
#ifndef PROTOCOL_FILTER_H
#define PROTOCOL_FILTER_H

#include "protocol/clock_ids.h"
#include "protocol/functions.h"
#include "protocol/record.h"

/* A filter has a bit for each clock that it names, and these for the others. */
enum clock_bit {
    CLOCK_BIT_CPU_TIME = MOST_NAMED_CLOCKS, /* of one thread or process */
    CLOCK_BIT_DEVICE,
    CLOCK_BIT_OTHER,
    CLOCK_BIT_NONE, /* the function takes no clock, or the hook had no room to note a rare one */
};

/* What the user's filter leaves out of the functions that are watched. */
struct filter {
    i32 clocks[MOST_NAMED_CLOCKS]; /* those that it names */
    u32 clock_count;
    u32 unused;
    u64 unwanted[KIND_COUNT * FUNCTION_COUNT]; /* by kind, then by function: a bit for each clock */
};

static inline u32 bit_of_clock(const struct filter *filter, i32 clock) {
    for (u32 i = 0; i < filter->clock_count; i++) {
        if (filter->clocks[i] == clock) {
            return i;
        }
    }
    if (clock >= 0) {
        return CLOCK_BIT_OTHER;
    }
    if ((clock & CLOCK_TYPE_BITS) == CLOCK_TYPE_OF_DEVICE) {
        return CLOCK_BIT_DEVICE;
    }
    return CLOCK_BIT_CPU_TIME;
}

static inline bool passes_filter(const struct filter *filter, u32 kind, u32 function, bool has_clock, i32 clock) {
    u32 bit = CLOCK_BIT_NONE;
    if (has_clock) {
        bit = bit_of_clock(filter, clock);
    }
    return (filter->unwanted[kind * FUNCTION_COUNT + function] >> bit & 1) == 0;
}

#endif
