/* Decide whether the set-up's syscalls are safe in a task: a seccomp filter could kill it for them. */
#ifndef PATCH_GUARD_H
#define PATCH_GUARD_H

#include "tracer/base/context.h"
#include "tracer/target/tracee.h"

struct guard {
    const struct context *context;
    long ptrace_options;
    long own_filters;         /* how many seccomp filters the tracer has; -1 if the kernel does not say */
    bool has_vsyscall_filter; /* the command was given one more, which lets every syscall pass */
    bool knows_kinship;
    bool is_kin; /* the traced processes have their first filters from the same ancestor as we do */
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

/* Without a problem the set-up may go on, and end_clearance must follow it. */
struct clearance clear_way(struct guard *guard, const struct tracee *tracee, enum abi abi, enum risk risk);
void end_clearance(const struct guard *guard, const struct tracee *tracee, struct clearance clearance);

/* The kernel withholds a set-uid program's privileges from a process that an ordinary user traces. */
bool has_lost_privileges(int tid);

#endif
