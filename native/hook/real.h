/* Call the vDSO's own functions, for the program or to read the time, and learn whether they fell back.
 *
 * The hook has no TLS. So a call under way leaves a mark on the stack, for the hook at a fallback to find there. */
#ifndef HOOK_REAL_H
#define HOOK_REAL_H

#include "hook/machine.h"

struct outcome {
    long result;
    bool fell_back;
};

struct outcome call_for_program(u32 function, const word arguments[MOST_ARGUMENTS]);

/* CLOCK_MONOTONIC and its coarse twin, in nanoseconds; 0 if only the kernel could tell. */
u64 fine_time(void);
u64 coarse_time(void);

/* At a fallback. True if it is of a reading of our own, whose syscall must be left out. */
bool note_fallback(const struct saved *saved);

#endif
