#include "tracer/syscalls/time_arguments.h"

/* A time is a timespec unless its row says otherwise. */
static const struct time_arguments rows[KNOWN_SYSCALL_COUNT] = {
    [KNOWN_CLOCK_GETTIME] = {.role = ROLE_READ_CLOCK, .result = 2, .clock = 1},
    [KNOWN_GETTIMEOFDAY] = {.role = ROLE_READ_CLOCK, .format = TIME_AS_TIMEVAL, .result = 1},
    [KNOWN_TIME] = {.role = ROLE_READ_CLOCK, .format = TIME_AS_TIME_T, .result = 1},

    [KNOWN_CLOCK_SETTIME] = {.role = ROLE_SET_CLOCK, .time = 2, .clock = 1},
    [KNOWN_SETTIMEOFDAY] = {.role = ROLE_SET_CLOCK, .format = TIME_AS_TIMEVAL, .time = 1},
    [KNOWN_STIME] = {.role = ROLE_SET_CLOCK, .format = TIME_AS_TIME_T, .time = 1},
    [KNOWN_ADJTIMEX] = {.role = ROLE_ADJUST_CLOCK, .result = 1},
    [KNOWN_CLOCK_ADJTIME] = {.role = ROLE_ADJUST_CLOCK, .result = 2, .clock = 1},

    [KNOWN_CLOCK_NANOSLEEP] =
        {.role = ROLE_WAIT, .meaning = MEANING_BY_FLAG, .time = 3, .result = 4, .clock = 1, .flags = 2},
    [KNOWN_EPOLL_PWAIT] = {.role = ROLE_WAIT, .format = TIME_AS_MILLISECONDS, .time = 4},
    [KNOWN_EPOLL_PWAIT2] = {.role = ROLE_WAIT, .format = TIME_AS_WIDE_TIMESPEC, .time = 4},
    [KNOWN_EPOLL_WAIT] = {.role = ROLE_WAIT, .format = TIME_AS_MILLISECONDS, .time = 4},
    [KNOWN_FUTEX] = {.role = ROLE_WAIT, .meaning = MEANING_BY_FUTEX_OPERATION, .time = 4, .flags = 2},
    [KNOWN_FUTEX_WAIT] =
        {.role = ROLE_WAIT, .format = TIME_AS_WIDE_TIMESPEC, .meaning = MEANING_DEADLINE, .time = 5, .clock = 6},
    [KNOWN_FUTEX_WAITV] =
        {.role = ROLE_WAIT, .format = TIME_AS_WIDE_TIMESPEC, .meaning = MEANING_DEADLINE, .time = 4, .clock = 5},
    [KNOWN_IO_GETEVENTS] = {.role = ROLE_WAIT, .time = 5},
    [KNOWN_IO_PGETEVENTS] = {.role = ROLE_WAIT, .time = 5},
    [KNOWN_IPC] = {.role = ROLE_WAIT, .time = 6}, /* as semtimedop */
    [KNOWN_MQ_TIMEDRECEIVE] = {.role = ROLE_WAIT, .meaning = MEANING_DEADLINE, .time = 5},
    [KNOWN_MQ_TIMEDSEND] = {.role = ROLE_WAIT, .meaning = MEANING_DEADLINE, .time = 5},
    [KNOWN_NANOSLEEP] = {.role = ROLE_WAIT, .time = 1, .result = 2},
    [KNOWN_POLL] = {.role = ROLE_WAIT, .format = TIME_AS_MILLISECONDS, .time = 3},
    [KNOWN_PPOLL] = {.role = ROLE_WAIT, .time = 3, .result = 3},
    [KNOWN_PSELECT6] = {.role = ROLE_WAIT, .time = 5, .result = 5},
    [KNOWN_RECVMMSG] = {.role = ROLE_WAIT, .time = 5, .result = 5},
    [KNOWN_RT_SIGTIMEDWAIT] = {.role = ROLE_WAIT, .time = 3},
    [KNOWN_SELECT] = {.role = ROLE_WAIT, .format = TIME_AS_TIMEVAL, .time = 5, .result = 5},
    [KNOWN_SEMTIMEDOP] = {.role = ROLE_WAIT, .time = 4},

    /* The first argument names the timer. */
    [KNOWN_ALARM] = {.role = ROLE_TIMER, .format = TIME_AS_SECONDS, .timer_kind = TIMER_KIND_INTERVAL, .time = 1},
    [KNOWN_GETITIMER] = {.role = ROLE_TIMER, .format = TIME_AS_TIMEVAL, .timer_kind = TIMER_KIND_INTERVAL, .result = 2},
    [KNOWN_SETITIMER] =
        {.role = ROLE_TIMER, .format = TIME_AS_TIMEVAL, .timer_kind = TIMER_KIND_INTERVAL, .time = 2, .result = 3},
    [KNOWN_TIMER_GETTIME] = {.role = ROLE_TIMER, .timer_kind = TIMER_KIND_POSIX, .result = 2},
    [KNOWN_TIMER_SETTIME] = {.role = ROLE_TIMER,
                             .meaning = MEANING_BY_FLAG,
                             .timer_kind = TIMER_KIND_POSIX,
                             .time = 3,
                             .result = 4,
                             .flags = 2},
    [KNOWN_TIMERFD_GETTIME] = {.role = ROLE_TIMER, .timer_kind = TIMER_KIND_DESCRIPTOR, .result = 2},
    [KNOWN_TIMERFD_SETTIME] = {.role = ROLE_TIMER,
                               .meaning = MEANING_BY_FLAG,
                               .timer_kind = TIMER_KIND_DESCRIPTOR,
                               .time = 3,
                               .result = 4,
                               .flags = 2},

    [KNOWN_GETSOCKOPT] = {.role = ROLE_SOCKET_TIMEOUT, .result = 4},
    [KNOWN_SETSOCKOPT] = {.role = ROLE_SOCKET_TIMEOUT, .time = 4},

    [KNOWN_FSTAT] = {.role = ROLE_READ_STAMPS, .result = 2},
    [KNOWN_FSTAT64] = {.role = ROLE_READ_STAMPS, .result = 2},
    [KNOWN_FSTATAT64] = {.role = ROLE_READ_STAMPS, .result = 3},
    [KNOWN_LSTAT] = {.role = ROLE_READ_STAMPS, .result = 2},
    [KNOWN_LSTAT64] = {.role = ROLE_READ_STAMPS, .result = 2},
    [KNOWN_NEWFSTATAT] = {.role = ROLE_READ_STAMPS, .result = 3},
    [KNOWN_STAT] = {.role = ROLE_READ_STAMPS, .result = 2},
    [KNOWN_STAT64] = {.role = ROLE_READ_STAMPS, .result = 2},
    [KNOWN_STATX] = {.role = ROLE_READ_STAMPS, .format = TIME_AS_WIDE_TIMESPEC, .result = 5},
    [KNOWN_FUTIMESAT] = {.role = ROLE_SET_STAMPS, .format = TIME_AS_TIMEVAL, .time = 3},
    [KNOWN_UTIME] = {.role = ROLE_SET_STAMPS, .format = TIME_AS_TIME_T, .time = 2},
    [KNOWN_UTIMENSAT] = {.role = ROLE_SET_STAMPS, .time = 3},
    [KNOWN_UTIMES] = {.role = ROLE_SET_STAMPS, .format = TIME_AS_TIMEVAL, .time = 2},

    [KNOWN_IO_URING_ENTER] = {.role = ROLE_RING},
    [KNOWN_IO_URING_REGISTER] = {.role = ROLE_RING},
    [KNOWN_IO_URING_SETUP] = {.role = ROLE_RING},
};

/* Each of these is another syscall with a wide timespec, for a 32-bit ABI. */
static const u8 narrow_forms[KNOWN_SYSCALL_COUNT] = {
    [KNOWN_CLOCK_ADJTIME64] = KNOWN_CLOCK_ADJTIME,
    [KNOWN_CLOCK_GETTIME64] = KNOWN_CLOCK_GETTIME,
    [KNOWN_CLOCK_NANOSLEEP_TIME64] = KNOWN_CLOCK_NANOSLEEP,
    [KNOWN_CLOCK_SETTIME64] = KNOWN_CLOCK_SETTIME,
    [KNOWN_FUTEX_TIME64] = KNOWN_FUTEX,
    [KNOWN_IO_PGETEVENTS_TIME64] = KNOWN_IO_PGETEVENTS,
    [KNOWN_MQ_TIMEDRECEIVE_TIME64] = KNOWN_MQ_TIMEDRECEIVE,
    [KNOWN_MQ_TIMEDSEND_TIME64] = KNOWN_MQ_TIMEDSEND,
    [KNOWN_PPOLL_TIME64] = KNOWN_PPOLL,
    [KNOWN_PSELECT6_TIME64] = KNOWN_PSELECT6,
    [KNOWN_RECVMMSG_TIME64] = KNOWN_RECVMMSG,
    [KNOWN_RT_SIGTIMEDWAIT_TIME64] = KNOWN_RT_SIGTIMEDWAIT,
    [KNOWN_SEMTIMEDOP_TIME64] = KNOWN_SEMTIMEDOP,
    [KNOWN_TIMERFD_GETTIME64] = KNOWN_TIMERFD_GETTIME,
    [KNOWN_TIMERFD_SETTIME64] = KNOWN_TIMERFD_SETTIME,
    [KNOWN_TIMER_GETTIME64] = KNOWN_TIMER_GETTIME,
    [KNOWN_TIMER_SETTIME64] = KNOWN_TIMER_SETTIME,
    [KNOWN_UTIMENSAT_TIME64] = KNOWN_UTIMENSAT,
};

struct time_arguments time_arguments_of(enum known_syscall which) {
    if (narrow_forms[which] == KNOWN_NONE) {
        return rows[which];
    }
    struct time_arguments wide = rows[narrow_forms[which]];
    wide.format = TIME_AS_WIDE_TIMESPEC;
    return wide;
}
