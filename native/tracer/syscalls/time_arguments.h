/* What each syscall does with time, and where its clock and time arguments are. A warp's filter is generated from this.
 */
#ifndef SYSCALLS_TIME_ARGUMENTS_H
#define SYSCALLS_TIME_ARGUMENTS_H

#include "tracer/syscalls/table.h"

enum time_role {
    ROLE_NONE,
    ROLE_READ_CLOCK,
    ROLE_SET_CLOCK,
    ROLE_ADJUST_CLOCK,
    ROLE_WAIT,
    ROLE_TIMER,
    ROLE_SOCKET_TIMEOUT,
    ROLE_READ_STAMPS,
    ROLE_SET_STAMPS,
    ROLE_RING,
};

/* The first three have fields as wide as the ABI's long, and the wide ones have 64 bits a field in every ABI. */
enum time_format {
    TIME_AS_TIMESPEC,
    TIME_AS_TIMEVAL,
    TIME_AS_TIME_T,
    TIME_AS_WIDE_TIMESPEC,
    TIME_AS_WIDE_TIMEVAL,
    /* These two are in the argument itself. */
    TIME_AS_MILLISECONDS,
    TIME_AS_SECONDS,
};

/* Whether the time is a span, or a deadline on the clock. */
enum time_meaning {
    MEANING_SPAN,
    MEANING_DEADLINE,
    MEANING_BY_FLAG,            /* a deadline if `flags` has FLAG_OF_DEADLINE */
    MEANING_BY_FUTEX_OPERATION, /* which is in `flags`, and gives the clock too */
};

/* TIMER_ABSTIME and TFD_TIMER_ABSTIME. */
enum { FLAG_OF_DEADLINE = 1 };

enum timer_kind { TIMER_KIND_NONE, TIMER_KIND_INTERVAL, TIMER_KIND_POSIX, TIMER_KIND_DESCRIPTOR };

/* The last four members each name an argument. They count from 1, so that 0 is none. */
struct time_arguments {
    u8 role;
    u8 format;
    u8 meaning;
    u8 timer_kind;
    u8 time;   /* that the kernel reads */
    u8 result; /* a time that it writes: a reading, a remainder, a timer's old setting */
    u8 clock;  /* without one, a deadline is a date, and a span is on CLOCK_MONOTONIC */
    u8 flags;
};

struct time_arguments time_arguments_of(enum known_syscall which);

#endif
