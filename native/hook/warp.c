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

typedef int clock_function(word clock, struct wide_time *time);

static inline bool is_warped(u32 clock) {
    return clock < WARPED_CLOCK_ROOM && has_bit(config.settings.warped_clocks, clock);
}

ALWAYS_INLINE struct wide_time apply_map(const volatile struct clock_map *map, struct wide_time time) {
    if (!map->is_shift) {
        i64 warped = warped_time(map, time.seconds * (i64)SECOND + time.nanoseconds);
        i64 seconds = (i64)whole_seconds(warped);
        return (struct wide_time){.seconds = seconds, .nanoseconds = warped - seconds * (i64)SECOND};
    }
    time.seconds += map->shift_seconds;
    time.nanoseconds += map->shift_nanoseconds;
    if (time.nanoseconds >= (i64)SECOND) {
        time.seconds++;
        time.nanoseconds -= (i64)SECOND;
    }
    return time;
}

/* If the maps have changed since `generation` was read, a reading by the old ones may be ahead of the new ones. */
ALWAYS_INLINE bool is_current(const struct published_warp *warp, u32 generation) {
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return generation % 2 == 0 && LOAD(warp->generation) == generation;
}

/* The filter looks at the third argument. */
static int ask_kernel_for_time(u32 clock, struct wide_time *time, word third) {
    return (int)make_syscall(config.layout.fallback_syscalls[WIDE_CLOCK_GETTIME], clock, (word)time, third);
}

/* Returns 0, or minus an errno. */
static int read_warped_time(struct hook_frame *frame, u32 clock, struct wide_time *time) {
    const struct published_warp *warp = &the_arena()->warp;
    const volatile struct clock_map *map = &warp->maps[clock];
    u32 generation = LOAD(warp->generation);
    u32 source = map->source;
    int error = ((clock_function *)address_of_real(frame, WIDE_CLOCK_GETTIME))(source, time);
    if (error != 0) {
        error = ask_kernel_for_time(source, time, ASKS_FOR_TRUE_TIME);
    }
    if (error != 0) {
        return error;
    }
    *time = apply_map(map, *time);
    if (!is_current(warp, generation)) {
        return ask_kernel_for_time(clock, time, 0);
    }
    return 0;
}

#ifdef __x86_64__
int warp_quickly(u32 clock, volatile struct wide_time *result, clock_function *real);

/* For x86_64_warp.inc, on the program's stack. Unless it returns 0, the call goes through the trampoline after all. */
int warp_quickly(u32 clock, volatile struct wide_time *result, clock_function *real) {
    const struct published_warp *warp = &the_arena()->warp;
    const volatile struct clock_map *map = &warp->maps[clock];
    u32 generation = LOAD(warp->generation);
    struct wide_time true_time;
    if (RARELY(real(map->source, &true_time) != 0)) {
        return -1;
    }
    struct wide_time time = apply_map(map, true_time);
    if (RARELY(!is_current(warp, generation))) {
        return -1;
    }
    result->seconds = time.seconds;
    result->nanoseconds = time.nanoseconds;
    return 0;
}
#endif

static long warp_clock_gettime(struct hook_frame *frame, u32 function) {
    struct wide_time now;
    int error = read_warped_time(frame, (u32)argument_of(frame, 0), &now);
    if (error != 0) {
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

/* Only we call the real function for a warped clock. The tracer would warp that syscall, and we would then warp it
 * again. So the reading fails, and we ask for the true time ourselves. */
static bool hold_back_own_fallback(struct hook_frame *frame) {
    bool reads_clock = syscall_number_of(frame) == config.layout.fallback_syscalls[WIDE_CLOCK_GETTIME];
    if (!reads_clock || !is_warped((u32)first_syscall_argument_of(frame))) {
        return false;
    }
    set_result(frame, -1);
    return true;
}

static bool reads_warped_clock(const struct hook_frame *frame, u32 function) {
    if (is_clock_gettime(function)) {
        return is_warped((u32)argument_of(frame, 0));
    }
    return function == FUNCTION_TIME || (function == FUNCTION_GETTIMEOFDAY && argument_of(frame, 0) != 0);
}

/* A query for the generator's parameters has no buffer, and goes to the real function. */
static bool asks_for_seeded_bytes(const struct hook_frame *frame, u32 function) {
    return function == FUNCTION_GETRANDOM && config.settings.has_seed && argument_of(frame, 0) != 0;
}

static long ask_kernel_for_random_bytes(const struct hook_frame *frame) {
    word number = config.layout.fallback_syscalls[FUNCTION_GETRANDOM];
    return make_syscall(number, argument_of(frame, 0), argument_of(frame, 1), argument_of(frame, 2));
}

bool enter_warp(struct hook_frame *frame, u32 function) {
    if (function >= FUNCTION_COUNT) {
        return hold_back_own_fallback(frame);
    }
    if (!reads_warped_clock(frame, function) && !asks_for_seeded_bytes(frame, function)) {
        return false;
    }
    prepare_for_calls(frame, function);
    if (is_clock_gettime(function)) {
        frame->record.result = warp_clock_gettime(frame, function);
    } else if (function == FUNCTION_GETTIMEOFDAY) {
        frame->record.result = warp_gettimeofday(frame);
    } else if (function == FUNCTION_GETRANDOM) {
        frame->record.result = ask_kernel_for_random_bytes(frame);
    } else {
        frame->record.result = warp_time(frame);
    }
    STORE(progress_of(frame)->stage, STAGE_RETURNED);
    return_recorded_result(frame);
    return true;
}
