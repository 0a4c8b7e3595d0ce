#include "hook/timing.h"

/* A prime, so that the timed calls do not fall in step with a loop of the program's. */
enum { CALLS_BETWEEN_TIMINGS = 127 };

/* A thread that has taken longer was preempted or has slept, and used less CPU time than that. */
enum { LONGEST_WORK = 100 * MICROSECOND, LONGEST_GAP = 5 * MICROSECOND };

static void add_to(u32 *sum, u64 value) {
    __atomic_add_fetch(sum, (u32)value, __ATOMIC_RELAXED);
}

static void add_gap(struct hook_timing *timing, u64 gap) {
    add_to(&timing->gaps, 1);
    if (gap <= LONGEST_GAP) {
        add_to(&timing->gap_ns, gap);
    }
}

u64 begin_timing(struct hook_frame *frame, struct walk_slot *slot, u32 function, word first_argument) {
    u64 time = 0;
    if (reads_counter(function, first_argument) && !progress_of(frame)->fell_back) {
        time = fine_time(frame);
    }
    if (slot->calls_until_timing == 1 && time != 0) {
        return time;
    }
    if (slot->left_hook_at != 0 && time != 0) {
        add_gap(&the_arena()->timing, time - slot->left_hook_at);
    }
    slot->left_hook_at = 0;
    slot->calls_until_timing = CALLS_BETWEEN_TIMINGS;
    return 0;
}

void end_timing(struct hook_frame *frame, struct walk_slot *slot, u64 start) {
    u64 end = fine_time(frame);
    slot->left_hook_at = end;
    slot->calls_until_timing = 0;
    if (end - start <= LONGEST_WORK) {
        add_to(&the_arena()->timing.calls, 1);
        add_to(&the_arena()->timing.work_ns, end - start);
    }
}
