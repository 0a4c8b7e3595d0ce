enum {
    NR_read = 0,
    NR_write = 1,
    NR_mmap = 9,
    NR_rt_sigaction = 13,
    NR_rt_sigprocmask = 14,
    NR_getpid = 39,
    NR_prctl = 157,
    NR_exit_group = 231,
    NR_openat = 257,
    NR_rseq = 334,
    NR_memfd_create = 319,
    NR_close = 3,
    NR_munmap = 11,
    NR_clock_gettime64 = 228,
    NR_gettimeofday = 96,
    NR_clone = 56,
    NR_ptrace = 101,
    NR_kill = 62,
    NR_wait4 = 61,
    NR_mprotect = 10,
    NR_getppid = 110,
    NR_restart_syscall = 219,
    NR_prlimit64 = 302,
};

/* A word index into the registers that ptrace gives. */
enum { REGISTER_PC = 16 };

/* Word indexes into a ucontext_t. */
#define CONTEXT_ARGUMENTS {13, 14, 17, 7, 5, 6}
#define CONTEXT_RESULT 18
#define MMAP_UNIT 1
#define VSYSCALL_PAGE 0xffffffffff600000

static inline u64 read_counter(void) {
    u32 low, high;
    __asm__ volatile("lfence; rdtsc; lfence" : "=a"(low), "=d"(high) : : "memory");
    return (u64)high << 32 | low;
}

/* Few x86 CPUs state it, and hypervisors often hide it. */
static inline u64 stated_counter_hz(void) { return 0; }

static inline long inline_syscall(long number, long a, long b, long c) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
    return number;
}
