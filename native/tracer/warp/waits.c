#include "tracer/warp/waits.h"

#include <errno.h>
#include <linux/futex.h>
#include <string.h>

#include "tracer/target/proc.h"
#include "tracer/target/sleeps.h"
#include "tracer/warp/substitutes.h"
#include "tracer/warp/times.h"

/* The kernel's other two results for a syscall that is to be repeated. */
enum { REPEAT_IF_HANDLER_ASKS = -512, REPEAT_ALWAYS = -513 };

struct wait {
    struct deadline deadline;
    bool is_deadline; /* as against a span */
    bool is_open;
    bool will_be_repeated;      /* unless a handler runs first */
    struct syscall interrupted; /* by which the repeated syscall is known */
};

static struct wait *wait_of(const struct task *task) {
    static const struct state_key key = {.size = sizeof(struct wait)};
    return state_of_feature(task->features, &key);
}

static struct timeout_kind kind_of_futex_timeout(word operation) {
    struct timeout_kind kind = {.clock = CLOCK_MONOTONIC};
    kind.is_deadline = (operation & FUTEX_OPERATION_BITS) != FUTEX_WAIT;
    if ((operation & FUTEX_CLOCK_REALTIME) || (operation & FUTEX_OPERATION_BITS) == FUTEX_LOCK_PI) {
        kind.clock = CLOCK_REALTIME;
    }
    return kind;
}

static struct timeout_kind kind_of_timeout(const struct call *call) {
    const struct time_arguments *times = &call->times;
    word flags = argument(call, times->flags);
    if (times->meaning == MEANING_BY_FUTEX_OPERATION) {
        return kind_of_futex_timeout(flags);
    }
    struct timeout_kind kind = {.clock = (i32)argument(call, times->clock)};
    kind.is_deadline = times->meaning == MEANING_DEADLINE || (flags & FLAG_OF_DEADLINE);
    if (times->clock == 0 && !kind.is_deadline) {
        kind.clock = CLOCK_MONOTONIC;
    }
    return kind;
}

/* The first argument is not compared. On aarch64 the result takes its place, and the kernel may repeat the syscall with
 * the value that we gave it. */
static bool is_same_syscall(const struct syscall *one, const struct syscall *other) {
    return one->number == other->number && one->stack_pointer == other->stack_pointer &&
           memcmp(&one->arguments[1], &other->arguments[1], sizeof one->arguments - sizeof(word)) == 0;
}

static bool read_timeout(const struct call *call, word place, i64 *timeout) {
    if (call->times.format == TIME_AS_MILLISECONDS) {
        *timeout = (i32)place * (i64)MILLISECOND;
        return *timeout >= 0;
    }
    return read_times(call, call->times.format, place, timeout, 1);
}

/* False if the syscall will not wait, or the kernel will refuse its timeout. */
static bool set_deadline(const struct call *call, struct timeout_kind kind, word place, struct wait *wait) {
    i64 timeout = 0;
    if (!read_timeout(call, place, &timeout) || timeout == 0) {
        return false;
    }
    wait->is_deadline = kind.is_deadline;
    if (kind.is_deadline) {
        wait->deadline = deadline_at(call->clocks, kind.clock, timeout);
    } else {
        wait->deadline = deadline_after(call->clocks, timeout);
    }
    return true;
}

static i64 remainder_of(const struct call *call) {
    i64 left = time_left(call->clocks, wait_of(call->task)->deadline);
    if (left < 0) {
        return 0;
    }
    return left;
}

bool begin_wait(struct call *call, struct timeout_kind kind, word address, i64 *true_timeout) {
    struct wait *wait = wait_of(call->task);
    bool is_repeated = wait->will_be_repeated && is_same_syscall(&wait->interrupted, &call->syscall);
    wait->will_be_repeated = false;
    if (!is_warped(call->clocks, kind.clock) || (!is_repeated && !set_deadline(call, kind, address, wait))) {
        return false;
    }
    wait->is_open = true;
    if (wait->is_deadline) {
        *true_timeout = true_deadline(call->clocks, wait->deadline);
    } else {
        *true_timeout = true_span(call->clocks->rate, remainder_of(call));
    }
    return true;
}

/* An ignored signal interrupts a traced thread too, and some syscalls then give EINTR instead of going on. */
static bool is_interruption(i64 result) {
    return result == -EINTR || result == GO_ON_BY_RESTART_SYSCALL || result == REPEAT_UNLESS_HANDLED ||
           result == REPEAT_IF_HANDLER_ASKS || result == REPEAT_ALWAYS;
}

static bool gives_remainder(const struct call *call, i64 result) {
    if (call->syscall.known == KNOWN_RECVMMSG || call->syscall.known == KNOWN_RECVMMSG_TIME64) {
        return result > 0;
    }
    /* select and its like always update their timeout. A sleep has another argument, for when it is interrupted. */
    return call->times.result == call->times.time || is_interruption(result);
}

i64 end_wait(struct call *call, i64 result) {
    struct wait *wait = wait_of(call->task);
    wait->is_open = false;
    word remainder_address = argument(call, call->times.result);
    if (remainder_address != 0 && !wait->is_deadline && gives_remainder(call, result)) {
        i64 remainder = remainder_of(call);
        write_times(call, call->times.format, remainder_address, &remainder, 1);
    }
    if (!is_interruption(result)) {
        return result;
    }
    wait->will_be_repeated = true;
    wait->interrupted = call->syscall;
    /* restart_syscall would go on with the true deadline, out of our sight. */
    if (result == -EINTR || result == GO_ON_BY_RESTART_SYSCALL) {
        return REPEAT_UNLESS_HANDLED;
    }
    return result;
}

/* The substitutes take a timespec in the same place, and then a signal mask. */
static void pass_milliseconds(struct call *call, i64 timeout) {
    int place = call->times.time;
    enum known_syscall substitute = KNOWN_EPOLL_PWAIT2;
    if (call->syscall.known == KNOWN_POLL) {
        substitute = KNOWN_PPOLL;
    }
    if (call->clocks->rate != TRUE_RATE && may_substitute(call->session, call->syscall.abi, substitute)) {
        replace_syscall(call, substitute);
        change_argument(call, place, copy_timeouts_to_stack(call, time_arguments_of(substitute).format, &timeout, 1));
        if (call->syscall.known != KNOWN_EPOLL_PWAIT) {
            change_argument(call, place + 1, 0);
        }
        return;
    }
    if (timeout > latest_time(TIME_AS_MILLISECONDS, call->syscall.abi)) {
        timeout = latest_time(TIME_AS_MILLISECONDS, call->syscall.abi);
    }
    change_argument(call, place, round_up(TIME_AS_MILLISECONDS, timeout) / MILLISECOND);
}

void translate_wait(struct call *call) {
    const struct time_arguments *times = &call->times;
    i64 timeout = 0;
    if (!begin_wait(call, kind_of_timeout(call), argument(call, times->time), &timeout)) {
        return;
    }
    if (times->format == TIME_AS_MILLISECONDS) {
        pass_milliseconds(call, timeout);
    } else {
        change_argument(call, times->time, copy_timeouts_to_stack(call, times->format, &timeout, 1));
    }
    call->on_exit = end_wait;
}

bool find_deadline_of_wait(const struct task *task, struct deadline *deadline) {
    const struct wait *wait = wait_of(task);
    *deadline = wait->deadline;
    return wait->is_open && call_of(task)->awaits_exit;
}

void forget_wait_if_handled(struct session *session, struct task *task) {
    (void)session;
    struct wait *wait = wait_of(task);
    if (wait->will_be_repeated && catches_signal(task->tracee.tid, signal_of(task->tracee.status))) {
        wait->will_be_repeated = false;
    }
}
