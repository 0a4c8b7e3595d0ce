/* Time the hook's own work at a few calls, so that a report can leave it out of the program's CPU time.
 *
 * Where that work is most of the time, subtracting it would leave only noise. So the gap until the end of the thread's
 * next call is timed too, which measures the program's own time directly. Owns the arena's timing. */
#ifndef HOOK_TIMING_H
#define HOOK_TIMING_H

#include "hook/real.h"

ALWAYS_INLINE bool is_due_for_timing(struct walk_slot *slot) {
    u32 calls_left = slot->calls_until_timing;
    if (RARELY(calls_left <= 1)) {
        return true;
    }
    slot->calls_until_timing = calls_left - 1;
    return false;
}

/* After a call that is due. Returns the start for end_timing(), or 0 if this call's work is not to be timed. */
u64 begin_timing(struct hook_frame *frame, struct walk_slot *slot, u32 function, word first_argument);

void end_timing(struct hook_frame *frame, struct walk_slot *slot, u64 start);

#endif
