#include "tracer/syscalls/table.h"

enum { X86_64, I386, AARCH64, ARM, COLUMN_COUNT };

static const u16 numbers[KNOWN_SYSCALL_COUNT][COLUMN_COUNT] = {
    [KNOWN_CLONE] = {56, 120, 220, 120},
    [KNOWN_CLONE3] = {435, 435, 435, 435},
    [KNOWN_CLOSE] = {3, 6, 57, 6},
    [KNOWN_CLOSE_RANGE] = {436, 436, 436, 436},
    [KNOWN_EXECVE] = {59, 11, 221, 11},
    [KNOWN_EXECVEAT] = {322, 358, 281, 387},
    [KNOWN_IO_URING_ENTER] = {426, 426, 426, 426},
    [KNOWN_IO_URING_REGISTER] = {427, 427, 427, 427},
    [KNOWN_IO_URING_SETUP] = {425, 425, 425, 425},
    [KNOWN_MEMFD_CREATE] = {319, 356, 279, 385},
    [KNOWN_MMAP] = {9, 192, 222, 192},
    [KNOWN_MREMAP] = {25, 163, 216, 163},
    [KNOWN_MUNMAP] = {11, 91, 215, 91},
    [KNOWN_PRCTL] = {157, 172, 167, 172},
    [KNOWN_SECCOMP] = {317, 354, 277, 383},
    /* A 32-bit arm program cannot be warped, so these have no number for it. */
    [KNOWN_ADJTIMEX] = {159, 124, 171},
    [KNOWN_ALARM] = {37, 27, 0},
    [KNOWN_CLOCK_ADJTIME] = {305, 343, 266},
    [KNOWN_CLOCK_ADJTIME64] = {0, 405, 0},
    [KNOWN_CLOCK_GETTIME] = {228, 265, 113},
    [KNOWN_CLOCK_GETTIME64] = {0, 403, 0},
    [KNOWN_CLOCK_NANOSLEEP] = {230, 267, 115},
    [KNOWN_CLOCK_NANOSLEEP_TIME64] = {0, 407, 0},
    [KNOWN_CLOCK_SETTIME] = {227, 264, 112},
    [KNOWN_CLOCK_SETTIME64] = {0, 404, 0},
    [KNOWN_EPOLL_PWAIT] = {281, 319, 22},
    [KNOWN_EPOLL_PWAIT2] = {441, 441, 441},
    [KNOWN_EPOLL_WAIT] = {232, 256, 0},
    [KNOWN_FSTAT] = {5, 108, 80},
    [KNOWN_FSTAT64] = {0, 197, 0},
    [KNOWN_FSTATAT64] = {0, 300, 0},
    [KNOWN_FUTEX] = {202, 240, 98},
    [KNOWN_FUTEX_TIME64] = {0, 422, 0},
    [KNOWN_FUTEX_WAIT] = {455, 455, 455},
    [KNOWN_FUTEX_WAITV] = {449, 449, 449},
    [KNOWN_FUTIMESAT] = {261, 299, 0},
    [KNOWN_GETITIMER] = {36, 105, 102},
    [KNOWN_GETSOCKOPT] = {55, 365, 209},
    [KNOWN_GETTIMEOFDAY] = {96, 78, 169},
    [KNOWN_IO_GETEVENTS] = {208, 247, 4},
    [KNOWN_IO_PGETEVENTS] = {333, 385, 292},
    [KNOWN_IO_PGETEVENTS_TIME64] = {0, 416, 0},
    [KNOWN_IOCTL] = {16, 54, 29},
    [KNOWN_IPC] = {0, 117, 0},
    [KNOWN_LSTAT] = {6, 107, 0},
    [KNOWN_LSTAT64] = {0, 196, 0},
    [KNOWN_MQ_TIMEDRECEIVE] = {243, 280, 183},
    [KNOWN_MQ_TIMEDRECEIVE_TIME64] = {0, 419, 0},
    [KNOWN_MQ_TIMEDSEND] = {242, 279, 182},
    [KNOWN_MQ_TIMEDSEND_TIME64] = {0, 418, 0},
    [KNOWN_NANOSLEEP] = {35, 162, 101},
    [KNOWN_NEWFSTATAT] = {262, 0, 79},
    [KNOWN_OLD_SELECT] = {0, 82, 0},
    [KNOWN_POLL] = {7, 168, 0},
    [KNOWN_PPOLL] = {271, 309, 73},
    [KNOWN_PPOLL_TIME64] = {0, 414, 0},
    [KNOWN_PSELECT6] = {270, 308, 72},
    [KNOWN_PSELECT6_TIME64] = {0, 413, 0},
    [KNOWN_PTRACE] = {101, 26, 117},
    [KNOWN_RECVMMSG] = {299, 337, 243},
    [KNOWN_RECVMMSG_TIME64] = {0, 417, 0},
    [KNOWN_RT_SIGTIMEDWAIT] = {128, 177, 137},
    [KNOWN_RT_SIGTIMEDWAIT_TIME64] = {0, 421, 0},
    [KNOWN_SELECT] = {23, 142, 0},
    [KNOWN_SEMTIMEDOP] = {220, 0, 192},
    [KNOWN_SEMTIMEDOP_TIME64] = {0, 420, 0},
    [KNOWN_SETITIMER] = {38, 104, 103},
    [KNOWN_SETNS] = {308, 346, 268},
    [KNOWN_SETSOCKOPT] = {54, 366, 208},
    [KNOWN_SETTIMEOFDAY] = {164, 79, 170},
    [KNOWN_SOCKETCALL] = {0, 102, 0},
    [KNOWN_STAT] = {4, 106, 0},
    [KNOWN_STAT64] = {0, 195, 0},
    [KNOWN_STATX] = {332, 383, 291},
    [KNOWN_STIME] = {0, 25, 0},
    [KNOWN_TIME] = {201, 13, 0},
    [KNOWN_TIMER_CREATE] = {222, 259, 107},
    [KNOWN_TIMER_DELETE] = {226, 263, 111},
    [KNOWN_TIMER_GETTIME] = {224, 261, 108},
    [KNOWN_TIMER_GETTIME64] = {0, 408, 0},
    [KNOWN_TIMER_SETTIME] = {223, 260, 110},
    [KNOWN_TIMER_SETTIME64] = {0, 409, 0},
    [KNOWN_TIMERFD_CREATE] = {283, 322, 85},
    [KNOWN_TIMERFD_GETTIME] = {287, 326, 87},
    [KNOWN_TIMERFD_GETTIME64] = {0, 410, 0},
    [KNOWN_TIMERFD_SETTIME] = {286, 325, 86},
    [KNOWN_TIMERFD_SETTIME64] = {0, 411, 0},
    [KNOWN_UTIME] = {132, 30, 0},
    [KNOWN_UTIMENSAT] = {280, 320, 88},
    [KNOWN_UTIMENSAT_TIME64] = {0, 412, 0},
    [KNOWN_UTIMES] = {235, 271, 0},
    [KNOWN_ACCEPT] = {43, 0, 202},
    [KNOWN_ACCEPT4] = {288, 364, 242},
    [KNOWN_GETRANDOM] = {318, 355, 278},
    [KNOWN_PAUSE] = {34, 29, 0},
    [KNOWN_PREAD64] = {17, 180, 67},
    [KNOWN_PREADV] = {295, 333, 69},
    [KNOWN_PREADV2] = {327, 378, 286},
    [KNOWN_READ] = {0, 3, 63},
    [KNOWN_READV] = {19, 145, 65},
    [KNOWN_RECVFROM] = {45, 371, 207},
    [KNOWN_RECVMSG] = {47, 372, 212},
    [KNOWN_RESTART_SYSCALL] = {219, 0, 128},
    [KNOWN_RT_SIGSUSPEND] = {130, 179, 133},
    [KNOWN_SENDFILE] = {40, 187, 71},
    [KNOWN_SENDFILE64] = {0, 239, 0},
    [KNOWN_SENDMSG] = {46, 370, 211},
    [KNOWN_SENDTO] = {44, 369, 206},
    [KNOWN_SPLICE] = {275, 313, 76},
    [KNOWN_WAIT4] = {61, 114, 260},
    [KNOWN_WAITID] = {247, 284, 95},
    [KNOWN_WAITPID] = {0, 7, 0},
    [KNOWN_WRITE] = {1, 4, 64},
    [KNOWN_WRITEV] = {20, 146, 66},
};

#ifdef __aarch64__
static const u8 columns[ABI_COUNT] = {[ABI_NATIVE] = AARCH64, [ABI_COMPAT] = ARM};
#else
static const u8 columns[ABI_COUNT] = {[ABI_NATIVE] = X86_64, [ABI_COMPAT] = I386};
#endif

u32 number_of_syscall(enum known_syscall which, enum abi abi) {
    return numbers[which][columns[abi]];
}

/* In two places, 0 is a syscall's number. */
bool has_syscall(enum abi abi, enum known_syscall which) {
    return number_of_syscall(which, abi) != 0 || (which == KNOWN_READ && columns[abi] == X86_64) ||
           (which == KNOWN_RESTART_SYSCALL && abi == ABI_COMPAT);
}

enum known_syscall syscall_with_number(long number, enum abi abi) {
    for (enum known_syscall which = KNOWN_NONE + 1; which < KNOWN_SYSCALL_COUNT; which++) {
        if (number == number_of_syscall(which, abi) && has_syscall(abi, which)) {
            return which;
        }
    }
    return KNOWN_NONE;
}
