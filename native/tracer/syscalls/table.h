/* The syscalls that the tracer makes in a task, or that a feature looks for, with their numbers in each ABI. */
#ifndef SYSCALLS_TABLE_H
#define SYSCALLS_TABLE_H

#include "protocol/record.h"

enum { SYSCALL_ARGUMENTS = 6 };

enum known_syscall {
    KNOWN_NONE,
    KNOWN_CLONE,
    KNOWN_CLONE3,
    KNOWN_CLOSE,
    KNOWN_CLOSE_RANGE,
    KNOWN_EXECVE,
    KNOWN_EXECVEAT,
    KNOWN_IO_URING_ENTER,
    KNOWN_IO_URING_REGISTER,
    KNOWN_IO_URING_SETUP,
    KNOWN_MEMFD_CREATE,
    KNOWN_MMAP, /* mmap2 on a 32-bit ABI, whose plain mmap is an older call that takes its arguments from memory */
    KNOWN_MREMAP,
    KNOWN_MUNMAP,
    KNOWN_PRCTL,
    KNOWN_SECCOMP,
    /* Those that only a warp looks at. time_arguments.h describes them. */
    KNOWN_ADJTIMEX,
    KNOWN_ALARM,
    KNOWN_CLOCK_ADJTIME,
    KNOWN_CLOCK_ADJTIME64,
    KNOWN_CLOCK_GETTIME,
    KNOWN_CLOCK_GETTIME64,
    KNOWN_CLOCK_NANOSLEEP,
    KNOWN_CLOCK_NANOSLEEP_TIME64,
    KNOWN_CLOCK_SETTIME,
    KNOWN_CLOCK_SETTIME64,
    KNOWN_EPOLL_PWAIT,
    KNOWN_EPOLL_PWAIT2,
    KNOWN_EPOLL_WAIT,
    KNOWN_FSTAT,
    KNOWN_FSTAT64,
    KNOWN_FSTATAT64,
    KNOWN_FUTEX,
    KNOWN_FUTEX_TIME64,
    KNOWN_FUTEX_WAIT,
    KNOWN_FUTEX_WAITV,
    KNOWN_FUTIMESAT,
    KNOWN_GETITIMER,
    KNOWN_GETSOCKOPT,
    KNOWN_GETTIMEOFDAY,
    KNOWN_IO_GETEVENTS,
    KNOWN_IO_PGETEVENTS,
    KNOWN_IO_PGETEVENTS_TIME64,
    KNOWN_IOCTL,
    KNOWN_IPC,
    KNOWN_LSTAT,
    KNOWN_LSTAT64,
    KNOWN_MQ_TIMEDRECEIVE,
    KNOWN_MQ_TIMEDRECEIVE_TIME64,
    KNOWN_MQ_TIMEDSEND,
    KNOWN_MQ_TIMEDSEND_TIME64,
    KNOWN_NANOSLEEP,
    KNOWN_NEWFSTATAT,
    KNOWN_OLD_SELECT, /* i386 calls it select. It takes its arguments from memory */
    KNOWN_POLL,
    KNOWN_PPOLL,
    KNOWN_PPOLL_TIME64,
    KNOWN_PSELECT6,
    KNOWN_PSELECT6_TIME64,
    KNOWN_PTRACE,
    KNOWN_RECVMMSG,
    KNOWN_RECVMMSG_TIME64,
    KNOWN_RT_SIGTIMEDWAIT,
    KNOWN_RT_SIGTIMEDWAIT_TIME64,
    KNOWN_SELECT, /* i386 calls it _newselect */
    KNOWN_SEMTIMEDOP,
    KNOWN_SEMTIMEDOP_TIME64,
    KNOWN_SETITIMER,
    KNOWN_SETNS,
    KNOWN_SETSOCKOPT,
    KNOWN_SETTIMEOFDAY,
    KNOWN_SOCKETCALL,
    KNOWN_STAT,
    KNOWN_STAT64,
    KNOWN_STATX,
    KNOWN_STIME,
    KNOWN_TIME,
    KNOWN_TIMER_CREATE,
    KNOWN_TIMER_DELETE,
    KNOWN_TIMER_GETTIME,
    KNOWN_TIMER_GETTIME64,
    KNOWN_TIMER_SETTIME,
    KNOWN_TIMER_SETTIME64,
    KNOWN_TIMERFD_CREATE,
    KNOWN_TIMERFD_GETTIME,
    KNOWN_TIMERFD_GETTIME64,
    KNOWN_TIMERFD_SETTIME,
    KNOWN_TIMERFD_SETTIME64,
    KNOWN_UTIME,
    KNOWN_UTIMENSAT,
    KNOWN_UTIMENSAT_TIME64,
    KNOWN_UTIMES,
    /* Those in which a thread may wait for others, and those that give random bytes. */
    KNOWN_ACCEPT,
    KNOWN_ACCEPT4,
    KNOWN_GETRANDOM,
    KNOWN_PAUSE,
    KNOWN_PREAD64,
    KNOWN_PREADV,
    KNOWN_PREADV2,
    KNOWN_READ,
    KNOWN_READV,
    KNOWN_RECVFROM,
    KNOWN_RECVMSG,
    KNOWN_RESTART_SYSCALL,
    KNOWN_RT_SIGSUSPEND,
    KNOWN_SENDFILE,
    KNOWN_SENDFILE64,
    KNOWN_SENDMSG,
    KNOWN_SENDTO,
    KNOWN_SPLICE,
    KNOWN_WAIT4,
    KNOWN_WAITID,
    KNOWN_WAITPID,
    KNOWN_WRITE,
    KNOWN_WRITEV,
    KNOWN_SYSCALL_COUNT,
};

bool has_syscall(enum abi abi, enum known_syscall which);

/* 0 if the ABI has no such syscall. */
u32 number_of_syscall(enum known_syscall which, enum abi abi);

/* KNOWN_NONE if the table does not have that number. */
enum known_syscall syscall_with_number(long number, enum abi abi);

static inline bool is_exec(enum known_syscall which) {
    return which == KNOWN_EXECVE || which == KNOWN_EXECVEAT;
}

/* The unit of KNOWN_MMAP's offset, in bytes. */
static inline word mmap_offset_unit(enum abi abi) {
    if (abi == ABI_COMPAT) {
        return SMALLEST_PAGE;
    }
    return 1;
}

#endif
