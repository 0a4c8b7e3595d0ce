/* Decide whether the syscalls that we cause are safe in a thread: its seccomp filters could kill it for them. */
#ifndef PATCH_GUARD_H
#define PATCH_GUARD_H

#include "tracer/base/context.h"
#include "tracer/target/tracee.h"

struct guard {
    const struct context *context;
    long ptrace_options;
    long own_filters;  /* how many seccomp filters the tracer has; -1 if that is not known */
    int added_filters; /* how many more the command was given, which let the set-up's syscalls pass */
    bool has_tried_suspending;
    bool can_suspend;
};

struct clearance {
    enum problem problem;
    bool has_suspended_seccomp;
};

/* What clear_way may do where it cannot prove that the syscalls are safe. */
enum risk {
    RISK_IF_FORCED, /* go on if the user has given --force-hook */
    RISK_NEVER,     /* refuse even then: for a syscall that we can do without */
};

struct guard new_guard(const struct context *context, long ptrace_options);

/* Before an attach. A thread that is stopped in a timed sleep goes on by calling restart_syscall, and a filter may kill
 * it for that. So a process that clear_way would refuse for its filters must not even be stopped. */
enum problem why_not_stop(struct guard *guard, int pid);

/* Without a problem, this thread may make the syscalls that the probe rehearses (probe/rehearsal.c), and end_clearance
 * must follow them. Every thread of its process must stay stopped until then, or one could give it a new filter. */
struct clearance clear_way(struct guard *guard, struct tracee *tracee, enum abi abi, enum risk risk);
void end_clearance(const struct guard *guard, const struct tracee *tracee, struct clearance clearance);

#endif
