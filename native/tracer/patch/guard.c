#include "tracer/patch/guard.h"

#include <linux/seccomp.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tracer/target/proc.h"

#define GET_USER_DISPATCH_CONFIG 0x4211

enum { MOST_ANCESTORS = 4096 };

struct guard new_guard(const struct context *context, long ptrace_options) {
    return (struct guard){
        .context = context,
        .ptrace_options = ptrace_options,
        .own_filters = status_number(getpid(), "Seccomp_filters"),
    };
}

/* The oldest ancestor that has as many filters as we do; 0 if they came from outside our pid namespace. */
static int origin_of_filters(const struct guard *guard, int pid) {
    for (int generation = 0; generation < MOST_ANCESTORS; generation++) {
        int parent = (int)status_number(pid, "PPid");
        if (parent == 0) {
            return 0;
        }
        if (parent < 0 || status_number(parent, "Seccomp_filters") != guard->own_filters) {
            break;
        }
        pid = parent;
    }
    return pid;
}

/* Filters can only be added, so as many as a common ancestor has are the same ones. */
static bool has_only_our_filters(struct guard *guard, const struct tracee *tracee) {
    long expected = guard->own_filters + guard->has_vsyscall_filter;
    if (guard->own_filters < 0 || status_number(tracee->tid, "Seccomp_filters") != expected) {
        return false;
    }
    if (!is_attach(guard->context)) {
        return true;
    }
    /* What the attached process starts later descends from it, so once is enough. */
    if (!guard->knows_kinship) {
        guard->is_kin = origin_of_filters(guard, tracee->pid) == origin_of_filters(guard, getpid());
        guard->knows_kinship = true;
    }
    return guard->is_kin;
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

struct clearance clear_way(struct guard *guard, const struct tracee *tracee, enum abi abi, enum risk risk) {
    const struct settings *settings = &guard->context->settings;
    bool is_forced = settings->forces_hook && risk == RISK_IF_FORCED;
    if (is_attach(guard->context) && !is_forced && uses_user_dispatch(tracee->tid)) {
        return (struct clearance){.problem = PROBLEM_USER_DISPATCH};
    }
    long mode = status_number(tracee->tid, "Seccomp");
    if (mode <= SECCOMP_MODE_DISABLED) {
        return (struct clearance){.problem = PROBLEM_NONE};
    }
    bool is_inherited = mode != SECCOMP_MODE_STRICT && has_only_our_filters(guard, tracee);
    if (is_inherited && has_bit(settings->rehearsed_abis, abi)) {
        return (struct clearance){.problem = PROBLEM_NONE};
    }
    if (ptrace(PTRACE_SETOPTIONS, tracee->tid, 0, guard->ptrace_options | PTRACE_O_SUSPEND_SECCOMP) == 0) {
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

static bool stat_in_proc(int tid, const char *name, struct stat *status) {
    char path[PROC_PATH_ROOM];
    proc_path(path, tid, name);
    return stat(path, status) == 0;
}

/* A process's folder belongs to its effective user and group. */
bool has_lost_privileges(int tid) {
    struct stat program;
    struct stat process;
    if (!stat_in_proc(tid, "exe", &program) || !(program.st_mode & (S_ISUID | S_ISGID)) ||
        !stat_in_proc(tid, "", &process)) {
        return false;
    }
    return ((program.st_mode & S_ISUID) && program.st_uid != process.st_uid) ||
           ((program.st_mode & S_ISGID) && program.st_gid != process.st_gid);
}
