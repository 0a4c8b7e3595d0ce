/* A negative clock id holds a pid, a tid or a descriptor, and its low bits say which. */
#ifndef PROTOCOL_CLOCK_IDS_H
#define PROTOCOL_CLOCK_IDS_H

#include "protocol/types.h"

enum { CLOCK_TYPE_BITS = 7, CLOCK_TYPE_OF_DEVICE = 3, CLOCK_TYPE_INVALID = 7, CLOCK_TYPE_THREAD_BIT = 4 };

/* Each of these stands for all the ids of its type. It holds a number that is too large for any task, so that a filter
 * does not mistake it for an id that the user has named. */
enum {
    LOWEST_CLOCK_ID = -0x7fffffff - 1,
    ANY_PROCESS_CLOCK = LOWEST_CLOCK_ID,
    ANY_THREAD_CLOCK = LOWEST_CLOCK_ID + CLOCK_TYPE_THREAD_BIT,
    ANY_DEVICE_CLOCK = LOWEST_CLOCK_ID + CLOCK_TYPE_OF_DEVICE,
    ANY_INVALID_CLOCK = LOWEST_CLOCK_ID + CLOCK_TYPE_INVALID,
};

enum { MOST_NAMED_CLOCKS = 60 }; /* by a filter */

/* The id under which a clock is counted. Otherwise each thread's clock would take an entry and a row of its own. */
ALWAYS_INLINE i32 counted_clock(i32 clock) {
    if (clock >= 0) {
        return clock;
    }
    i32 type = clock & CLOCK_TYPE_BITS;
    if (type == CLOCK_TYPE_OF_DEVICE) {
        return ANY_DEVICE_CLOCK;
    }
    if (type == CLOCK_TYPE_INVALID) {
        return ANY_INVALID_CLOCK;
    }
    if (type & CLOCK_TYPE_THREAD_BIT) {
        return ANY_THREAD_CLOCK;
    }
    return ANY_PROCESS_CLOCK;
}

#endif
