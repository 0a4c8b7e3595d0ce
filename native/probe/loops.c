/* One loop for each way into, or around, the kernel. */
#include "probe.h"

enum { EINVAL = 22, ENOSYS = 38 };

typedef long function(long, long, long, long, long);

EXPORT word libc_functions[8]; /* Python fills this in when it loads the probe as a library */

static long nothing(long a, long b, long c, long d, long e) { return (void)a, (void)b, (void)c, (void)d, (void)e, 0; }

static __attribute__((noinline, aligned(64))) long call_loop(word address, const long *a, word count) {
    long result = 0, b = a[0], c = a[1], d = a[2], e = a[3], f = a[4];
    __asm__("" : "+r"(address)); /* or the empty call would be optimised away */
    while (count--) result = ((function *)address)(b, c, d, e, f);
    return result;
}

#define SYSCALL_LOOP(name, enter)                              \
    static long name(long number, const long *a, word count) { \
        long result = 0, b = a[0], c = a[1], d = a[2];         \
        while (count--) result = enter(number, b, c, d);       \
        return result;                                         \
    }
SYSCALL_LOOP(syscall_loop, inline_syscall)

#ifdef __i386__
static word kernel_vsyscall; /* the address of __kernel_vsyscall */

static inline long by_kernel_vsyscall(long number, long a, long b, long c) {
    __asm__ volatile("call *%4" : "+a"(number) : "b"(a), "c"(b), "d"(c), "m"(kernel_vsyscall) : "memory");
    return number;
}

/* The kernel returns into __kernel_vsyscall, which pops three registers and returns. */
static inline long by_sysenter(long number, long a, long b, long c) {
    __asm__ volatile("call 1f; jmp 2f; 1: push %%ecx; push %%edx; push %%ebp; mov %%esp, %%ebp; sysenter; 2:"
                     : "+a"(number)
                     : "b"(a), "c"(b), "d"(c)
                     : "memory");
    return number;
}
SYSCALL_LOOP(kernel_vsyscall_loop, by_kernel_vsyscall)
SYSCALL_LOOP(sysenter_loop, by_sysenter)
#endif

/* Returns how often the clock stepped back, or the negative errno of a reading that failed. The first reading is
 * compared with the last one of the previous loop. */
static long order_loop(function *gettime, long clock, word count) {
    static long last[2];
    long now[2] = {0, 0}, steps = 0;
    for (; count--; last[0] = now[0], last[1] = now[1]) {
        int error = (int)gettime(clock, (long)now, 0, 0, 0);
        if (error) {
            return error;
        }
        steps += now[0] < last[0] || (now[0] == last[0] && now[1] < last[1]);
    }
    return steps;
}

static long uring_loop(u32 batch, word count) {
    static struct uring ring;
    long result = ring.cqes ? 0 : ring_open(&ring);
    while (count-- && !result) result = ring_nops(&ring, batch);
    return result;
}

long run_loop(u32 way, word vdso, word target, const long *arguments, word count) {
    long result = -EINVAL;
    switch (way) {
    case WAY_VDSO: return call_loop(vdso + target, arguments, count);
    case WAY_NOTHING: return call_loop((word)nothing, arguments, count);
    case WAY_LIBC: return libc_functions[target] ? call_loop(libc_functions[target], arguments, count) : -ENOSYS;
    case WAY_SYSCALL: return syscall_loop(target, arguments, count);
    case WAY_URING: return uring_loop(target, count);
    case WAY_ORDER: return order_loop((function *)(vdso + target), arguments[0], count);
    case WAY_AFTERMATH:
        return aftermath(vdso + target, arguments[0], arguments[1], (struct pass_cycles *)arguments[2], count);
    case WAY_CLOCK_STEPS: return watch_clock((struct clock_steps *)arguments[0]);
#ifdef __x86_64__
    case WAY_VSYSCALL: return call_loop(VSYSCALL_PAGE + target, arguments, count);
#elif defined(__i386__)
    case WAY_SYSENTER: return sysenter_loop(target, arguments, count);
    case WAY_KERNEL_VSYSCALL:
        kernel_vsyscall = auxv_value(AT_SYSINFO);
        if (kernel_vsyscall == 0) {
            return -ENOSYS;
        }
        return kernel_vsyscall_loop(target, arguments, count);
#endif
    case WAY_TRAP:
        watching = 1;
        result = syscall_loop(target, arguments, count);
        watching = 0;
    }
    return result;
}

long timed_loop(u32 way, word vdso, word target, const long *arguments, word count, struct timing *timing) {
    if (way == WAY_ORDER) { /* it needs no timing, and so works where a filter kills for the clock's syscall */
        return run_loop(way, vdso, target, arguments, count);
    }
    SYS(clock_gettime64, CLOCK_MONOTONIC_RAW, (long)timing->start);
    u64 start = read_counter();
    long result = run_loop(way, vdso, target, arguments, count);
    timing->cycles = read_counter() - start;
    SYS(clock_gettime64, CLOCK_MONOTONIC_RAW, (long)timing->end);
    return result;
}
