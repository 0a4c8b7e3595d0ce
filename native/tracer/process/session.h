/* All that one run of the tracer holds. The main thread owns it, with two exceptions: the log and the rule server say
 * what is theirs, and the signal handler shares the volatile fields. */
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
    int added_filters;
    bool has_failed_filter;
    bool has_random_addresses; /* although a seed was given */
    bool has_set_no_new_privs; /* for those filters, and it was not set before */
};

struct session {
    struct context context;
    char **arguments; /* of the tracer, after its socket */
    struct features features;
    struct feature_states *states;
    long ptrace_options;
    struct id_table tasks;

    /* Features share these. */
    struct patcher patcher;
    struct harvest harvest;
    struct rule_server rule_server; /* runs only in the modes that unwind */
    struct log *log;                /* NULL if calls are only counted */
    struct region *open_regions;
    struct lifelines lifelines;
    struct region *private_region; /* for events of processes that are not hooked */
    bool counter_may_be_forbidden; /* some task has called seccomp or PR_SET_TSC */
    bool has_unwatched_time;       /* something that we do not trace has used CPU time in a traced cgroup */

    int parent_pid; /* Python */
    int root_pid;   /* the command, or the one process that was attached to; else 0 */
    int root_status;
    volatile sig_atomic_t root_has_ended;
    volatile sig_atomic_t must_leave;
    volatile sig_atomic_t has_ticked;       /* since the orders were last looked at */
    volatile struct launch_outcome *launch; /* NULL on an attach */

    u64 started_at;                 /* when the first process was watched; 0 before */
    u64 all_watched_at;             /* from when the duration counts; 0 before */
    struct program_message command; /* as it was at its first exec */

    bool awaits_attaches;
    bool is_leaving;         /* the detach has begun */
    bool has_unwanted_tasks; /* of other processes, while only one is to be traced */
    bool has_stopped_parent;
    bool has_unknown_order;
};

static inline void report_trouble(struct session *session, const struct space *space, struct trouble trouble) {
    link_tell_trouble(&session->context.link, &space->program, trouble);
}

static inline void report_problem(struct session *session, const struct space *space, enum problem problem) {
    report_trouble(session, space, (struct trouble){.problem = problem});
}

#endif
