/* One thread under ptrace, and what its wait statuses mean. Only the main thread, which is its tracer, touches it. */
#ifndef TARGET_TRACEE_H
#define TARGET_TRACEE_H

#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "protocol/types.h"

enum { EVENT_SHIFT = 16, SYSCALL_STOP_SIGNAL = SIGTRAP | 0x80 };

struct tracee {
    int tid;
    int pid;
    int status;                     /* of its last stop */
    bool is_dead;                   /* it ended during an injection, and the main loop has yet to hear of it */
    bool has_unseen_stop;           /* a feature has let it run to a later stop, which the main loop has yet to see */
    bool has_inherited_our_filters; /* the guard has found so, for this thread or for the one that started it */
};

/* Then it must be left alone, until the main loop has heard what became of it. */
static inline bool has_moved_on(const struct tracee *tracee) {
    return tracee->is_dead || tracee->has_unseen_stop;
}

static inline u64 bit_of_signal(int signal) {
    if (signal <= 0) {
        return 0;
    }
    return 1ULL << (signal - 1);
}

/* During sigsuspend and its like, this reads the mask that they will put back. */
static inline bool read_signal_mask(int tid, u64 *mask) {
    return ptrace(PTRACE_GETSIGMASK, tid, sizeof *mask, mask) == 0;
}

static inline bool set_signal_mask(int tid, u64 mask) {
    return ptrace(PTRACE_SETSIGMASK, tid, sizeof mask, &mask) == 0;
}

/* What waitpid would have given for a stop that waitid has. */
static inline int status_of_stop(const siginfo_t *info) {
    enum { SIGNAL_SHIFT = 8, STOPPED = 0x7f };
    return info->si_status << SIGNAL_SHIFT | STOPPED;
}

/* A PTRACE_EVENT, or 0. */
static inline int event_of(int status) {
    return status >> EVENT_SHIFT;
}

static inline bool is_syscall_stop(int status) {
    return WSTOPSIG(status) == SYSCALL_STOP_SIGNAL;
}

/* Job control has stopped it, as against our own interrupt. */
static inline bool is_group_stop(int status) {
    return event_of(status) == PTRACE_EVENT_STOP && WSTOPSIG(status) != SIGTRAP;
}

/* The signal that it was about to receive; 0 at any other stop. */
static inline int signal_of(int status) {
    if (event_of(status) != 0 || is_syscall_stop(status)) {
        return 0;
    }
    return WSTOPSIG(status);
}

/* The same stop, from which the thread goes on with no signal. */
static inline int without_signal(int status) {
    enum { SIGNAL_BITS = 0xff00 };
    return status & ~SIGNAL_BITS;
}

#endif
