#include "tracer/patch/guard.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <unistd.h>

#include "tracer/patch/kinship.h"
#include "tracer/target/proc.h"
#include "tracer/target/registers.h"
#include "tracer/target/sleeps.h"

#define GET_USER_DISPATCH_CONFIG 0x4211

enum { READ_END, WRITE_END };

struct guard new_guard(const struct context *context, long ptrace_options) {
    struct guard guard = {.context = context, .ptrace_options = ptrace_options, .own_filters = filter_count(getpid())};
    /* Another thread of the program that runs us has added a filter since the rehearsal. */
    if (guard.own_filters != context->settings.rehearsed_filters) {
        guard.own_filters = -1;
    }
    return guard;
}

/* -1 if it cannot be read. */
static long seccomp_mode(int tid) {
    long mode = status_number(tid, "Seccomp");
    /* A kernel without seccomp has no such line for us either. */
    if (mode < 0 && status_number(getpid(), "Pid") > 0 && status_number(getpid(), "Seccomp") < 0) {
        return SECCOMP_MODE_DISABLED;
    }
    return mode;
}

static bool has_our_count(const struct guard *guard, int tid) {
    return guard->own_filters >= 0 && filter_count(tid) == guard->own_filters + guard->added_filters;
}

/* For a thread that has as many filters as we do. */
static bool has_inherited_ours(const struct guard *guard, int tid) {
    int spawner = guard->context->settings.spawner;
    if (!is_attach(guard->context) || tid == spawner) {
        return true;
    }
    /* The process that runs us was orphaned on purpose, so only its spawner shows where our filters came from. */
    if (spawner != 0 && has_our_count(guard, spawner)) {
        return have_same_filters(spawner, tid, guard->own_filters);
    }
    return have_same_filters(getpid(), tid, guard->own_filters);
}

/* The count is read each time, as the thread may have added a filter to those that it inherited. */
static bool has_only_our_filters(const struct guard *guard, struct tracee *tracee) {
    if (!has_our_count(guard, tracee->tid)) {
        return false;
    }
    if (!tracee->has_inherited_our_filters) {
        tracee->has_inherited_our_filters = has_inherited_ours(guard, tracee->tid);
    }
    return tracee->has_inherited_our_filters;
}

/* The kernel says whether we may suspend filters only to a tracer, so this asks on a child of ours. */
static bool try_suspending(void) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return false;
    }
    int child = fork();
    if (child == 0) {
        /* It takes no signal, and ends by itself if we are killed. */
        sigset_t all;
        sigfillset(&all);
        sigprocmask(SIG_SETMASK, &all, NULL);
        close(ends[WRITE_END]);
        poll(&(struct pollfd){.fd = ends[READ_END]}, 1, -1);
        _exit(0);
    }
    bool can_suspend = child > 0 && ptrace(PTRACE_SEIZE, child, 0, PTRACE_O_SUSPEND_SECCOMP) == 0;
    if (child > 0) {
        siginfo_t ending;
        kill(child, SIGKILL);
        while (waitid(P_PID, child, &ending, WEXITED) != 0 && errno == EINTR) {
        }
    }
    close(ends[READ_END]);
    close(ends[WRITE_END]);
    return can_suspend;
}

static bool can_suspend(struct guard *guard) {
    if (!guard->has_tried_suspending) {
        guard->has_tried_suspending = true;
        guard->can_suspend = seccomp_mode(getpid()) == SECCOMP_MODE_DISABLED && try_suspending();
    }
    return guard->can_suspend;
}

/* Then the attach fails before it stops anything, and gives the better reason. */
static bool is_forbidden_to_us(int tid) {
    struct stat program;
    return !proc_stat(tid, "exe", &program) && errno == EACCES;
}

static enum abi abi_of_program(int tid) {
    if (word_size_of_program(tid) == word_size_of(ABI_COMPAT)) {
        return ABI_COMPAT;
    }
    return ABI_NATIVE;
}

/* Strict mode allows no syscall that goes on by restart_syscall, and ending threads and io_uring's run no code. */
static bool may_restart_under_filter(int tid) {
    return seccomp_mode(tid) == SECCOMP_MODE_FILTER && !has_begun_to_end(tid) && !is_io_worker(tid);
}

/* For a thread that has as many filters as we do. The answer holds for every such thread of its process. */
static enum problem why_not_stop_with_our_count(const struct guard *guard, int tid) {
    const struct settings *settings = &guard->context->settings;
    /* The spawner's process has asked for this, and the set-up will be made in the spawner itself. */
    if (settings->spawner == 0 && !has_inherited_ours(guard, tid)) {
        return PROBLEM_SECCOMP;
    }
    if (!has_bit(settings->rehearsed_abis, abi_of_program(tid))) {
        return PROBLEM_REHEARSAL_FAILED;
    }
    return PROBLEM_NONE;
}

static enum problem why_not_stop_threads(struct guard *guard, DIR *threads) {
    bool has_judged_ancestry = false;
    for (int tid = next_number_in(threads); tid >= 0; tid = next_number_in(threads)) {
        if (!may_restart_under_filter(tid)) {
            continue;
        }
        if (can_suspend(guard)) {
            return PROBLEM_NONE;
        }
        enum problem problem = PROBLEM_NONE;
        if (!has_our_count(guard, tid)) {
            problem = PROBLEM_SECCOMP;
        } else if (!has_judged_ancestry) {
            problem = why_not_stop_with_our_count(guard, tid);
        }
        /* A thread that has ended meanwhile shows nothing, and needs no care. */
        if (problem != PROBLEM_NONE && !has_begun_to_end(tid)) {
            return problem;
        }
        has_judged_ancestry |= problem == PROBLEM_NONE;
    }
    return PROBLEM_NONE;
}

enum problem why_not_stop(struct guard *guard, int pid) {
    if (guard->context->settings.forces_hook || is_forbidden_to_us(pid)) {
        return PROBLEM_NONE;
    }
    DIR *threads = proc_list(pid, "task");
    if (threads == NULL) {
        return PROBLEM_NONE;
    }
    enum problem problem = why_not_stop_threads(guard, threads);
    closedir(threads);
    return problem;
}

static bool uses_user_dispatch(int tid) {
    struct {
        u64 mode;
        u64 selector;
        u64 offset;
        u64 length;
    } dispatch = {0};
    return ptrace(GET_USER_DISPATCH_CONFIG, tid, sizeof dispatch, &dispatch) == 0 && dispatch.mode != 0;
}

struct clearance clear_way(struct guard *guard, struct tracee *tracee, enum abi abi, enum risk risk) {
    const struct settings *settings = &guard->context->settings;
    bool is_forced = settings->forces_hook && risk == RISK_IF_FORCED;
    if (!is_forced && uses_user_dispatch(tracee->tid)) {
        return (struct clearance){.problem = PROBLEM_USER_DISPATCH};
    }
    long mode = seccomp_mode(tracee->tid);
    if (mode == SECCOMP_MODE_DISABLED) {
        return (struct clearance){.problem = PROBLEM_NONE};
    }
    bool is_inherited = mode == SECCOMP_MODE_FILTER && has_only_our_filters(guard, tracee);
    if (is_inherited && has_bit(settings->rehearsed_abis, abi)) {
        return (struct clearance){.problem = PROBLEM_NONE};
    }
    if (ptrace(PTRACE_SETOPTIONS, tracee->tid, 0, guard->ptrace_options | PTRACE_O_SUSPEND_SECCOMP) == 0) {
        /* The injection ends by resuming the thread's sleep in the way that the kernel would now choose. */
        avoid_forbidden_restart(tracee);
        return (struct clearance){.problem = PROBLEM_NONE, .has_suspended_seccomp = true};
    }
    if (mode == SECCOMP_MODE_STRICT) {
        return (struct clearance){.problem = PROBLEM_STRICT_SECCOMP};
    }
    if (is_forced) {
        return (struct clearance){.problem = PROBLEM_NONE};
    }
    if (is_inherited) {
        return (struct clearance){.problem = PROBLEM_REHEARSAL_FAILED};
    }
    return (struct clearance){.problem = PROBLEM_SECCOMP};
}

void end_clearance(const struct guard *guard, const struct tracee *tracee, struct clearance clearance) {
    if (clearance.has_suspended_seccomp) {
        ptrace(PTRACE_SETOPTIONS, tracee->tid, 0, guard->ptrace_options);
    }
}
