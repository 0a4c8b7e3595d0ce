#include "hook/warp.h"

#include "hook/real.h"

/* The kernel's struct __kernel_timespec. */
struct wide_time {
    i64 seconds;
    i64 nanoseconds;
};

/* A timespec or a timeval of this ABI. On i386 the seconds lose their upper half, as they do in the kernel. */
struct plain_time {
    long seconds;
    long fraction;
};

ALWAYS_INLINE int read_true_time(struct hook_frame *frame, u32 clock, struct wide_time *time) {
    typedef int clock_function(word clock, struct wide_time * time);
    clock_function *real = (clock_function *)address_of_real(frame, WIDE_CLOCK_GETTIME);
    if (RARELY(real(clock, time) != 0)) {
        return ask_kernel_for_time(clock, time, ASKS_FOR_TRUE_TIME);
    }
    return 0;
}

/* Returns 0, or minus an errno. If the maps have changed meanwhile, the reading may be ahead of the new ones. */
ALWAYS_INLINE int read_warped_time(struct hook_frame *frame, u32 clock, struct wide_time *time) {
    const struct published_warp *warp = &the_arena()->warp;
    const volatile struct clock_map *map = &warp->maps[clock];
    u32 generation = LOAD(warp->generation);
    int error = read_true_time(frame, map->source, time);
    if (RARELY(error != 0)) {
        return error;
    }
    i64 warped = warped_time(map, time->seconds * (i64)SECOND + time->nanoseconds);
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    if (RARELY(generation % 2 != 0 || LOAD(warp->generation) != generation)) {
        return ask_kernel_for_time(clock, time, 0);
    }
    time->seconds = (i64)whole_seconds(warped);
    time->nanoseconds = warped - time->seconds * (i64)SECOND;
    return 0;
}

ALWAYS_INLINE long warp_clock_gettime(struct hook_frame *frame, u32 function) {
    struct wide_time now;
    int error = read_warped_time(frame, (u32)argument_of(frame, 0), &now);
    if (RARELY(error != 0)) {
        return error;
    }
    if (function == WIDE_CLOCK_GETTIME) {
        volatile struct wide_time *wide = (struct wide_time *)argument_of(frame, 1);
        wide->seconds = now.seconds;
        wide->nanoseconds = now.nanoseconds;
    } else {
        volatile struct plain_time *plain = (struct plain_time *)argument_of(frame, 1);
        plain->seconds = (long)now.seconds;
        plain->fraction = (long)now.nanoseconds;
    }
    return 0;
}

static long warp_gettimeofday(struct hook_frame *frame) {
    volatile struct plain_time *result = (struct plain_time *)argument_of(frame, 0);
    word zone = argument_of(frame, 1);
    struct wide_time now;
    int error = read_warped_time(frame, ID_OF_CLOCK_REALTIME, &now);
    if (error != 0) {
        return error;
    }
    result->seconds = (long)now.seconds;
    result->fraction = (long)((u32)now.nanoseconds / (u32)MICROSECOND);
    if (zone == 0) {
        return 0;
    }
    typedef int zone_function(word time, word zone);
    return ((zone_function *)address_of_real(frame, FUNCTION_GETTIMEOFDAY))(0, zone);
}

static long warp_time(struct hook_frame *frame) {
    volatile long *result = (long *)argument_of(frame, 0);
    struct wide_time now;
    int error = read_warped_time(frame, ID_OF_CLOCK_REALTIME_COARSE, &now);
    if (error != 0) {
        return error;
    }
    if (result != NULL) {
        *result = (long)now.seconds;
    }
    return (long)now.seconds;
}

static bool is_on_hook_stack(word address) {
    word depth = (word)config.settings.stacks.first_frame - address;
    return depth < config.settings.stacks.mask + HOOK_STACK_SIZE;
}

/* The tracer would warp the syscall of one of our own readings, which we would then warp again. So that reading fails,
 * and we ask for the true time ourselves. */
static bool hold_back_own_fallback(struct hook_frame *frame) {
    if (!is_on_hook_stack((word)anchor_of(frame))) {
        return false;
    }
    set_result(frame, -1);
    return true;
}

static bool reads_warped_clock(const struct hook_frame *frame, u32 function) {
    if (is_clock_gettime(function)) {
        u32 clock = (u32)argument_of(frame, 0);
        return clock < WARPED_CLOCK_ROOM && has_bit(config.settings.warped_clocks, clock);
    }
    return function == FUNCTION_TIME || (function == FUNCTION_GETTIMEOFDAY && argument_of(frame, 0) != 0);
}

bool enter_warp(struct hook_frame *frame, u32 function) {
    if (function >= FUNCTION_COUNT) {
        return hold_back_own_fallback(frame);
    }
    if (!reads_warped_clock(frame, function)) {
        return false;
    }
    prepare_for_calls(frame, function);
    if (is_clock_gettime(function)) {
        frame->record.result = warp_clock_gettime(frame, function);
    } else if (function == FUNCTION_GETTIMEOFDAY) {
        frame->record.result = warp_gettimeofday(frame);
    } else {
        frame->record.result = warp_time(frame);
    }
    STORE(progress_of(frame)->stage, STAGE_RETURNED);
    return_recorded_result(frame);
    return true;
}
