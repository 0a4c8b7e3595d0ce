#include "tracer/warp/queued_expiries.h"

#include "tracer/warp/memory.h"
#include "tracer/warp/substitutes.h"

/* What rt_sigtimedwait reads and writes. A timeout of zeros is the same in every form. */
struct dequeuing {
    u64 signals;
    u64 no_timeout[2];
    i32 details[sizeof(siginfo_t) / sizeof(i32)];
};

/* Where a timer's id lies among the details. Its overruns follow. */
enum { ID_IN_COMPAT_DETAILS = 3, ID_IN_DETAILS = 4, CODE_IN_DETAILS = 2 };

static bool find_in_queue(int tid, u32 queue, int signal, siginfo_t *details) {
    struct __ptrace_peeksiginfo_args next = {.flags = queue, .nr = 1};
    while (ptrace(PTRACE_PEEKSIGINFO, tid, &next, details) == 1) {
        if (details->si_signo == signal) {
            return true;
        }
        next.off++;
    }
    return false;
}

static struct timer *periodic_timer(const struct session *session, const struct task *task, i32 id) {
    struct timer *timer =
        find_timer(session, (struct timer_name){.pid = task->tracee.pid, .kind = TIMER_KIND_POSIX, .id = id});
    if (timer == NULL || !timer->setting.is_armed || timer->setting.interval == 0) {
        return NULL;
    }
    return timer;
}

/* The kernel empties the thread's own queue first. A short interval may queue a signal again, which is left there. */
static bool is_next_in_line_ours(const struct session *session, const struct task *task, int signal) {
    int tid = task->tracee.tid;
    siginfo_t details;
    if (!find_in_queue(tid, 0, signal, &details) && !find_in_queue(tid, PTRACE_PEEKSIGINFO_SHARED, signal, &details)) {
        return false;
    }
    const struct timer *timer = periodic_timer(session, task, details.si_timerid);
    return details.si_code == SI_TIMER && timer != NULL && timer->undelivered == 0;
}

static bool take_one(struct session *session, const struct task *task, struct injection *injection, int signal) {
    const struct registers *registers = &injection->saved_registers;
    struct dequeuing room = {.signals = bit_of_signal(signal)};
    word address = write_below(session, task, stack_pointer(registers) - RED_ZONE, &room, sizeof room);
    const word arguments[SYSCALL_ARGUMENTS] = {address, address + offsetof(struct dequeuing, details),
                                               address + offsetof(struct dequeuing, no_timeout), sizeof room.signals};
    if (inject(injection, KNOWN_RT_SIGTIMEDWAIT, arguments) != signal ||
        !read_memory(session, task, address, &room, sizeof room)) {
        return false;
    }
    size_t place = ID_IN_DETAILS;
    if (registers->abi == ABI_COMPAT) {
        place = ID_IN_COMPAT_DETAILS;
    }
    struct timer *timer = periodic_timer(session, task, room.details[place]);
    if (timer == NULL || room.details[CODE_IN_DETAILS] != SI_TIMER) {
        return false;
    }
    timer->undelivered += 1 + (i64)room.details[place + 1];
    return true;
}

void take_queued_expiries(struct session *session, const struct task *task, struct injection *injection, int signal) {
    if (!may_substitute(session, injection->saved_registers.abi, KNOWN_RT_SIGTIMEDWAIT)) {
        return;
    }
    while (is_next_in_line_ours(session, task, signal) && take_one(session, task, injection, signal)) {
    }
}
