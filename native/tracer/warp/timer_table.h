/* What is known of each process's timers. Owns the session's table of them. */
#ifndef WARP_TIMER_TABLE_H
#define WARP_TIMER_TABLE_H

#include "tracer/syscalls/time_arguments.h"
#include "tracer/warp/clocks.h"

struct timer_name {
    int pid;
    enum timer_kind kind;
    i32 id; /* a POSIX timer's id, or a descriptor, which may have come to mean another file since */
};

/* A timer's first expiry and its interval, in warped time and as the kernel was given them. */
struct timer_setting {
    bool is_armed;
    struct deadline first;
    i64 interval;
    i64 true_first; /* on CLOCK_MONOTONIC, whatever the timer's own clock */
    i64 true_interval;
    u64 changes;               /* of the clocks, until it was armed */
    enum known_syscall setter; /* by which the program has armed it */
};

struct timer {
    struct timer *next;
    struct timer_name name;
    struct timer_setting setting;
    bool has_clock; /* of a timerfd: this process has created it */
    i32 clock;
    i32 true_clock;    /* of a POSIX timer: the one that the kernel has for it */
    int signal;        /* of a POSIX timer, as the next two; 0 if it sends none */
    int target;        /* the thread that gets the signal; 0 if any may */
    i64 undelivered;   /* expiries whose signal we have taken from the queue, to be sent again */
    bool is_cancelled; /* of a timerfd: the date has been set, and the next read is to say so */
};

/* Whether any process has ever set a timerfd. */
bool *has_had_timerfd(const struct session *session);

/* These go through a process's timers, and return NULL at the end. */
struct timer *first_timer(const struct session *session, int pid);
struct timer *next_timer(const struct session *session, const struct timer *timer);

#define FOR_EACH_TIMER(each, session, pid) \
    for (struct timer * (each) = first_timer(session, pid); (each) != NULL; (each) = next_timer(session, each))

/* NULL if there is none. */
struct timer *find_timer(const struct session *session, struct timer_name name);

struct timer *find_or_add_timer(const struct session *session, struct timer_name name);
void delete_timer(const struct session *session, struct timer_name name);

/* An exec ends a process's POSIX timers, and its death ends the others too. */
void forget_timers(struct session *session, struct task *task);

#endif
