#include "tracer/warp/reads.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timex.h>
#include <unistd.h>

#include "tracer/warp/change.h"
#include "tracer/warp/memory.h"
#include "tracer/warp/times.h"

static i32 clock_of(const struct call *call) {
    if (call->syscall.known == KNOWN_TIME) {
        return CLOCK_REALTIME_COARSE;
    }
    return (i32)argument(call, call->times.clock);
}

static bool write_time_zone(const struct call *call) {
    word address = argument(call, 2);
    struct timezone zone = {0};
    if (call->syscall.known != KNOWN_GETTIMEOFDAY || address == 0) {
        return true;
    }
    syscall(SYS_gettimeofday, NULL, &zone);
    return write_memory(call->session, call->task, address, &zone, sizeof zone);
}

static i64 read_for_program(const struct call *call) {
    i64 time = read_warped_clock(call->clocks, clock_of(call));
    if (time < 0) {
        return time;
    }
    word address = argument(call, call->times.result);
    bool needs_address = call->times.clock != 0;
    if ((address != 0 || needs_address) && !write_times(call, call->times.format, address, &time, 1)) {
        return -EFAULT;
    }
    if (!write_time_zone(call)) {
        return -EFAULT;
    }
    if (call->syscall.known == KNOWN_TIME) {
        return time / (i64)SECOND;
    }
    return 0;
}

void answer_read(struct call *call) {
    if (is_warped(call->clocks, clock_of(call))) {
        answer_call(call, read_for_program(call));
    }
}

static i64 step_for_program(const struct call *call) {
    struct clock_change change = {.is_date = true};
    word address = argument(call, call->times.time);
    bool sets_zone = call->syscall.known == KNOWN_SETTIMEOFDAY && argument(call, 2) != 0;
    if (clock_of(call) > CLOCK_REALTIME) {
        return -EINVAL;
    }
    if (clock_of(call) != CLOCK_REALTIME || sets_zone) {
        return -EPERM;
    }
    if (!read_times(call, call->times.format, address, &change.step_ns, 1)) {
        return -EINVAL;
    }
    switch (make_change(call->session, &change)) {
    case CHANGE_OUTCOME_MADE:
        return 0;
    case CHANGE_OUTCOME_OUT_OF_RANGE:
        return -EINVAL;
    default:
        return -EPERM;
    }
}

void answer_setting(struct call *call) {
    answer_call(call, step_for_program(call));
}

/* struct timex starts with this many members that are each as wide as a long, and ends with some ints. */
enum { TIMEX_LONGS = 20, TIMEX_INTS = 12 };
_Static_assert(sizeof(struct timex) == TIMEX_LONGS * sizeof(long) + TIMEX_INTS * sizeof(int), "it is converted so");

static bool write_timex(const struct call *call, const struct timex *state) {
    size_t width = word_size_of(call->syscall.abi);
    if (call->times.format == TIME_AS_WIDE_TIMESPEC) {
        width = sizeof(long);
    }
    const u8 *from = (const u8 *)state;
    u8 bytes[sizeof *state];
    for (size_t i = 0; i < TIMEX_LONGS; i++) {
        memcpy(bytes + i * width, from + i * sizeof(long), width);
    }
    memcpy(bytes + TIMEX_LONGS * width, from + TIMEX_LONGS * sizeof(long), TIMEX_INTS * sizeof(int));
    size_t size = TIMEX_LONGS * width + TIMEX_INTS * sizeof(int);
    return write_memory(call->session, call->task, argument(call, call->times.result), bytes, size);
}

/* We make the query ourselves. Another thread could turn the program's own into a change after we have looked. */
static i64 query_for_program(const struct call *call) {
    struct timex state = {0};
    if (!read_memory(call->session, call->task, argument(call, call->times.result), &state.modes, sizeof state.modes)) {
        return -EFAULT;
    }
    if (state.modes != 0 && state.modes != ADJ_OFFSET_SS_READ) {
        return -EPERM;
    }
    if (clock_of(call) != CLOCK_REALTIME) {
        return -EOPNOTSUPP;
    }
    int result = adjtimex(&state);
    if (result < 0) {
        return -errno;
    }
    i64 date = read_warped_clock(call->clocks, CLOCK_REALTIME);
    state.time.tv_sec = date / (i64)SECOND;
    state.time.tv_usec = date % (i64)SECOND;
    if (!(state.status & STA_NANO)) {
        state.time.tv_usec /= (i64)MICROSECOND;
    }
    if (!write_timex(call, &state)) {
        return -EFAULT;
    }
    return result;
}

void answer_adjustment(struct call *call) {
    answer_call(call, query_for_program(call));
}
