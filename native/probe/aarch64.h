enum {
    NR_read = 63, NR_write = 64, NR_mmap = 222, NR_rt_sigaction = 134, NR_rt_sigprocmask = 135,
    NR_getpid = 172, NR_prctl = 167, NR_exit_group = 94, NR_openat = 56, NR_rseq = 293,
    NR_memfd_create = 279, NR_close = 57, NR_munmap = 215,
};

/* Word indexes into a ucontext_t. */
#define CONTEXT_ARGUMENTS {23, 24, 25, 26, 27, 28}
#define CONTEXT_RESULT 23
#define MMAP_UNIT 1
