enum {
    NR_read = 3,
    NR_write = 4,
    NR_mmap = 192,
    NR_rt_sigaction = 174,
    NR_rt_sigprocmask = 175,
    NR_getpid = 20,
    NR_prctl = 172,
    NR_exit_group = 252,
    NR_openat = 295,
    NR_rseq = 386,
    NR_memfd_create = 356,
    NR_close = 6,
    NR_munmap = 91,
    NR_clock_gettime64 = 403,
    NR_gettimeofday = 78,
    NR_clone = 120,
    NR_ptrace = 26,
    NR_kill = 37,
    NR_wait4 = 114,
    NR_mprotect = 125,
    NR_getppid = 64,
    NR_restart_syscall = 0,
    NR_prlimit64 = 340,
};

/* A word index into the registers that ptrace gives. */
enum { REGISTER_PC = 12 };

/* Word indexes into a ucontext_t. */
#define CONTEXT_ARGUMENTS {13, 15, 14, 10, 9, 11}
#define CONTEXT_RESULT 16
#define MMAP_UNIT 4096 /* NR_mmap is mmap2 */

static inline u64 read_counter(void) {
    u32 low, high;
    __asm__ volatile("lfence; rdtsc; lfence" : "=a"(low), "=d"(high) : : "memory");
    return (u64)high << 32 | low;
}

/* Few x86 CPUs state it, and hypervisors often hide it. */
static inline u64 stated_counter_hz(void) { return 0; }

static inline long inline_syscall(long number, long a, long b, long c) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(c) : "memory");
    return number;
}
