enum {
    NR_read = 63,
    NR_write = 64,
    NR_mmap = 222,
    NR_rt_sigaction = 134,
    NR_rt_sigprocmask = 135,
    NR_getpid = 172,
    NR_prctl = 167,
    NR_exit_group = 94,
    NR_openat = 56,
    NR_rseq = 293,
    NR_memfd_create = 279,
    NR_close = 57,
    NR_munmap = 215,
    NR_clock_gettime64 = 113,
    NR_gettimeofday = 169,
    NR_clone = 220,
    NR_ptrace = 117,
    NR_kill = 129,
    NR_wait4 = 260,
    NR_mprotect = 226,
    NR_getppid = 173,
    NR_restart_syscall = 128,
    NR_prlimit64 = 261,
};

/* A word index into the registers that ptrace gives. */
enum { REGISTER_PC = 32 };

/* Word indexes into a ucontext_t. */
#define CONTEXT_ARGUMENTS {23, 24, 25, 26, 27, 28}
#define CONTEXT_RESULT 23
#define MMAP_UNIT 1

static inline u64 read_counter(void) {
    u64 value;
    __asm__ volatile("isb; mrs %0, cntvct_el0; isb" : "=r"(value) : : "memory");
    return value;
}

static inline u64 stated_counter_hz(void) {
    u64 hz;
    __asm__ volatile("mrs %0, cntfrq_el0" : "=r"(hz));
    return hz;
}

static inline long inline_syscall(long number, long a, long b, long c) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
    return x0;
}
