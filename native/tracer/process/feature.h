/* A feature is whatever the tracer does about the processes that it follows: hooking them, counting, logging their
 * syscalls. It supplies handlers, and process/ calls those without knowing its name. ../features.c lists them all.
 *
 * Any handler may be NULL. Each runs in the main thread, and a task that it is given is stopped unless it says so. */
#ifndef PROCESS_FEATURE_H
#define PROCESS_FEATURE_H

#include <linux/filter.h>

#include "protocol/messages.h"

struct session;
struct space;
struct syscall;
struct task;

enum syscall_ending { SYSCALL_HAS_RETURNED, SYSCALL_RESULT_IS_UNKNOWN, SYSCALL_NEVER_RETURNS };

struct syscall_outcome {
    enum syscall_ending ending;
    i64 result; /* with SYSCALL_HAS_RETURNED. An error is -errno */
};

struct feature {
    /* Without this, the feature is always on. */
    bool (*is_wanted)(const struct settings *settings);

    /* The processes cannot run without the tracer. They are never let go, and are killed when it ends. */
    bool is_vital;

    /* The session */

    void (*on_open)(struct session *session);  /* before any task runs. A thread that it starts gets no signal */
    void (*on_start)(struct session *session); /* every process is being followed */
    bool (*on_order)(struct session *session, struct order order); /* true if the order is one that it knows */
    void (*on_turn)(struct session *session);                      /* after each stop, and at least at each tick */
    void (*on_periodic_check)(struct session *session);            /* twice a second */
    void (*on_end)(struct session *session);                       /* before the processes that still run are let go */

    /* Attaching and detaching */

    /* Returns why the process must not even be stopped, or PROBLEM_NONE. */
    enum problem (*before_attach)(struct session *session, int pid);
    /* Once for each address space. True asks for another try, after its threads have run for a moment. */
    bool (*on_attach)(struct session *session, struct task *task, bool can_try_again);
    void (*after_attach)(struct session *session, struct task *task); /* once for each address space */
    void (*before_detach)(struct session *session);                   /* of the tasks that are to be kept stopped */

    /* A task's life */

    void (*on_stop)(struct session *session, struct task *task); /* first, at every stop but an exec */
    /* The child has joined its parent's address space, or has a copy of it. */
    void (*on_clone)(struct session *session, struct task *parent, struct task *child, u64 clone_flags);
    void (*on_vfork_done)(struct session *session, struct task *parent);
    /* A thread has exec'd and taken over its leader's id. The leader's task goes on as that thread. */
    void (*on_thread_exec)(struct session *session, struct task *leader, struct task *thread);
    void (*on_new_space)(struct session *session, struct task *task); /* at an exec or an attach; it may be running */
    /* A task that we follow has a new program, and has not run an instruction of it yet. */
    void (*on_exec)(struct session *session, struct task *task);
    /* A feature may take the signal away, with without_signal(). */
    void (*on_signal)(struct session *session, struct task *task);
    void (*on_exit_stop)(struct session *session, struct task *task); /* its memory is still there */
    void (*on_zombie)(struct session *session, int tid);              /* before it is collected */
    /* At an exec, a death or a detach, while the task still has its old address space and its open syscall. */
    void (*on_program_end)(struct session *session, struct task *task);
    void (*on_leaving_space)(struct session *session, struct task *task);
    void (*on_space_end)(struct session *session, struct space *space); /* its last task has left */

    /* Syscalls */

    /* A seccomp filter for the command. It is there for good, and its SECCOMP_RET_TRACE leads to on_filter_stop. */
    struct sock_fprog (*filter)(const struct settings *settings);
    /* True if `data`, which the filter has returned, is this feature's. */
    bool (*on_filter_stop)(struct session *session, struct task *task, const struct syscall *syscall, u32 data);
    /* Whether the task is to stop at its next syscall entry or exit. Every feature hears of such an entry and its exit.
     */
    bool (*wants_syscall_stops)(const struct session *session, const struct task *task);
    void (*on_syscall_entry)(struct session *session, struct task *task);
    void (*on_syscall_exit)(struct session *session, struct task *task, struct syscall_outcome outcome);
};

enum { MOST_FEATURES = 16 };

/* Those that the settings want, in the order in which their handlers are called. NULL ends the list. */
struct features {
    const struct feature *list[MOST_FEATURES + 1];
};

/* The first feature after `previous` that has the handler at this offset, or NULL. `previous` is NULL at the start. */
const struct feature *next_feature(const struct features *features, const struct feature *previous, size_t handler);

#define NEXT_FEATURE_WITH(previous, session, handler) \
    next_feature(&(session)->features, previous, offsetof(struct feature, handler))

/* The body runs for each feature of the session that has this handler. */
#define FOR_EACH_FEATURE_WITH(each, session, handler)                                              \
    for (const struct feature *(each) = NEXT_FEATURE_WITH(NULL, session, handler); (each) != NULL; \
         (each) = NEXT_FEATURE_WITH(each, session, handler))

/* The first argument for the handler is the session. */
#define CALL_FEATURES(handler, session, ...)           \
    FOR_EACH_FEATURE_WITH(feature, session, handler) { \
        feature->handler(session, ##__VA_ARGS__);      \
    }

/* What features keep for a session or a task. Each kind of state gets its own memory there. */
struct feature_states;

struct feature_states *new_feature_states(void);
void free_feature_states(struct feature_states *states);

/* One kind of state. Its address tells it from the others, so it must be static. */
struct state_key {
    size_t size;
};

/* The state is all zeros at the first call. */
void *state_of_feature(struct feature_states *states, const struct state_key *key);

#endif
