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

struct timer_setting {
    i64 interval;      /* in warped time */
    i64 true_interval; /* as the kernel was given it */
};

struct timer {
    struct timer *next;
    struct timer_name name;
    i32 clock; /* of a POSIX timer */
    struct timer_setting setting;
};

/* NULL if there is none. */
struct timer *find_timer(const struct session *session, struct timer_name name);

struct timer *find_or_add_timer(const struct session *session, struct timer_name name);
void delete_timer(const struct session *session, struct timer_name name);

/* An exec ends a process's POSIX timers, and its death ends the others too. */
void forget_timers(struct session *session, struct task *task);

#endif
