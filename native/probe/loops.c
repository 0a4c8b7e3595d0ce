/* Timed loops. vdsoscope/host/caller.py has the same list of ways. */
#include "probe.h"

enum { BY_VDSO, BY_SYSCALL, CHECK_ORDER };
typedef long function(long, long, long, long, long);

static long call_loop(function *target, const long *a, word count) {
    long result = 0, b = a[0], c = a[1], d = a[2], e = a[3], f = a[4];
    while (count--) result = target(b, c, d, e, f);
    return result;
}

static long syscall_loop(long number, const long *a, word count) {
    long result = 0, b = a[0], c = a[1], d = a[2];
    while (count--) result = inline_syscall(number, b, c, d);
    return result;
}

/* How often a clock stepped back, counting from the reading before this loop. */
static long order_loop(function *gettime, long clock, word count) {
    static long last[2];
    long now[2], steps = 0;
    for (; count--; last[0] = now[0], last[1] = now[1]) {
        gettime(clock, (long)now, 0, 0, 0);
        steps += now[0] < last[0] || (now[0] == last[0] && now[1] < last[1]);
    }
    return steps;
}

static long run(u32 way, word vdso, word target, const long *arguments, word count) {
    switch (way) {
    case BY_VDSO: return call_loop((function *)(vdso + target), arguments, count);
    case BY_SYSCALL: return syscall_loop(target, arguments, count);
    case CHECK_ORDER: return order_loop((function *)(vdso + target), arguments[0], count);
    }
    return -22;
}

long timed_loop(u32 way, word vdso, word target, const long *arguments, word count, struct timing *timing) {
    enum { MONOTONIC_RAW = 4 };
    SYS(clock_gettime64, MONOTONIC_RAW, (long)timing->start);
    u64 start = read_counter();
    long result = run(way, vdso, target, arguments, count);
    timing->cycles = read_counter() - start;
    SYS(clock_gettime64, MONOTONIC_RAW, (long)timing->end);
    return result;
}
