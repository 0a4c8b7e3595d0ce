/* All that one trace holds. The main thread owns it, but for what the log and the rule server say is theirs, and the
 * volatile fields, which it shares with its signal handler. */
#ifndef PROCESS_SESSION_H
#define PROCESS_SESSION_H

#include "tracer/collect/harvest.h"
#include "tracer/collect/lifeline.h"
#include "tracer/collect/rule_server.h"
#include "tracer/process/task.h"
#include "tracer/sinks/log.h"

/* The command's process writes this before its exec, in memory that it shares with us. */
struct launch_outcome {
    int exec_error;
    bool has_vsyscall_filter;
    bool has_set_no_new_privs; /* for that filter, and it was not set before */
};

/* What cgroup_time.c keeps. "Unwatched" time is the cgroups' CPU time less that of the traced processes. */
struct cgroup_meter {
    char **stat_files;     /* each cgroup's cpu.stat, and then NULL. NULL itself if no cgroup is metered */
    u64 ended_ns;          /* the CPU time of the traced processes that have ended */
    i64 most_unwatched_ns; /* that the next reading may show without proving anything */
    u64 helpers_faults;    /* those of the children that Python has reaped, at the last look */
    bool has_begun;
    bool has_unwatched_time;
};

struct uring;

struct session {
    struct context context;
    struct task_table tasks;
    struct patcher patcher;
    struct harvest harvest;
    struct rule_server rule_server; /* runs only in the modes that unwind */
    struct log *log;                /* NULL if calls are only counted */
    struct region *open_regions;
    struct lifelines lifelines;
    struct region *private_region; /* for events of processes that are not hooked */
    struct uring *urings;

    int parent_pid; /* Python */
    int root_pid;   /* the command, or the one process that was attached to; else 0 */
    int root_status;
    volatile sig_atomic_t root_has_ended;
    volatile sig_atomic_t must_leave;
    volatile sig_atomic_t has_ticked;       /* since the orders were last looked at */
    volatile struct launch_outcome *launch; /* NULL on an attach */

    u64 started_at;     /* when the first process was watched; 0 before */
    u64 all_watched_at; /* from when the duration counts; 0 before */
    u64 harvests;       /* of all the tasks at once */
    u64 cpu_ns;
    bool knows_cpu;

    struct program_message command; /* as it was at its first exec */
    u64 orphan_faults;              /* of the ended children that their own parents have not reaped */
    bool has_census;
    struct cgroup_meter cgroups;

    bool awaits_attaches;
    bool is_leaving;         /* the detach has begun */
    bool has_unwanted_tasks; /* of other processes, while only one is to be traced */
    bool has_stopped_parent;
    bool has_unknown_order;
    bool counter_may_be_forbidden; /* some task has called seccomp or PR_SET_TSC */
};

static inline long ptrace_options_for(const struct settings *settings) {
    long options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK |
                   PTRACE_O_TRACEVFORK | PTRACE_O_TRACEVFORKDONE | PTRACE_O_TRACEEXIT;
    if (settings->watches_vsyscalls) {
        options |= PTRACE_O_TRACESECCOMP;
    }
    return options;
}

static inline void report_trouble(struct session *session, const struct space *space, struct trouble trouble) {
    link_tell_trouble(&session->context.link, &space->program, trouble);
}

static inline void report_problem(struct session *session, const struct space *space, enum problem problem) {
    report_trouble(session, space, (struct trouble){.problem = problem});
}

#endif
