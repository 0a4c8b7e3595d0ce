/* The traced threads and their address spaces. The tracer's main thread owns them all. */
#ifndef PROCESS_TASK_H
#define PROCESS_TASK_H

#include "common/id_table.h"
#include "tracer/patch/install.h"
#include "tracer/process/feature.h"
#include "tracer/target/registers.h"

/* An address space. It is freed with the last task that leaves it. */
struct space {
    struct program_message program;
    enum abi abi;
    int users;
    bool has_unread_syscalls;
    int last_try;     /* the latest try of an attach that has dealt with it */
    bool is_attached; /* that attach is over */

    /* Features share the rest. hooking/ writes these: */
    struct installed_hook hook;
    bool is_threaded;
    bool stacks_are_known; /* we have seen each of its threads start */
    bool is_blurred;       /* two processes use its slot, so no call can be put down to either of them */
    bool is_overwritten;
    bool has_had_handler_on_hook;
    bool is_restored; /* at a detach: the hook has been removed, as far as it could be */
    /* And counting/ these: */
    u32 executable; /* its number, in a count by program */
    u64 last_harvest;
    u64 cpu_seen; /* how much of its process's CPU time the session has added up */
    /* And warp/ this: */
    int memory; /* a descriptor of /proc/PID/mem, which outlasts a loss of privileges; 0 if there is none */
};

struct syscall {
    bool is_open; /* we have seen its entry, and not yet its exit */
    enum abi abi;
    long number;
    enum known_syscall known;
    word arguments[SYSCALL_ARGUMENTS];
    word program_counter;
    word stack_pointer;
    u64 start_time;
};

/* What a task is doing. */
enum task_state {
    TASK_IS_RUNNING, /* or at a stop from which it is about to be resumed */
    TASK_IS_HELD,    /* it is stopped, and stays so until we let it go on */
    TASK_IS_EXITING, /* it will run no more of the program's code */
};

/* What we mean to do with a task. Its children inherit this. With any but the first, the task is held at its next
 * PTRACE_EVENT_STOP, and features are not told if it execs. */
enum task_intent {
    INTENT_FOLLOW,
    INTENT_ATTACH,
    INTENT_DETACH,
};

struct task {
    struct id_entry entry;
    struct tracee tracee;
    struct space *space;     /* NULL before the first exec, or before its parent has reported it */
    enum task_state state;   /* only task.c writes this */
    enum task_intent intent; /* and this */
    bool is_paused;          /* a feature has interrupted it. It is held at that stop, until the feature resumes it */
    bool wants_no_new_privs; /* it has set that itself, or an ancestor has. Known only while syscalls are watched */
    int vfork_child;         /* the child that it waits for, or 0 */
    u64 added_at;
    struct syscall syscall;
    struct feature_states *features;

    /* Features share these. hooking/ writes them, but for the name, which counting/ does. */
    u32 slot; /* 0 if it counts in its address space's */
    word thread_pointer;
    word stack_top;     /* by which the hook may tell it from other threads; 0 if we have not seen them all start */
    word own_stack_top; /* below which its stack lasts as long as it does; 0 if that is not known */
    bool shares_thread_pointer;
    struct thread_message name; /* as last read, where names are wanted */
};

/* These two go through the tasks, newest first, and return NULL at the end. */
static inline struct task *first_task(const struct id_table *tasks) {
    return id_table_first(tasks);
}

static inline struct task *next_task(const struct task *task) {
    return id_table_next(&task->entry);
}

/* The body must not remove a task. */
#define FOR_EACH_TASK(each, tasks) \
    for (struct task * (each) = first_task(tasks); (each) != NULL; (each) = next_task(each))

struct task *find_task(const struct id_table *table, int tid);

/* The task starts as a running process of its own, without an address space, and is to be followed. */
struct task *add_task(struct id_table *table, int tid);

/* It must have left its address space. */
void delete_task(struct id_table *table, struct task *task);

/* The caller frees the list. */
struct thread_list list_held_threads(const struct id_table *table, const struct space *space);

/* The changes of state. An exiting task stays so, unless another thread's exec takes over its id. */
void mark_held(struct task *task);
void mark_running(struct task *task);
void mark_exiting(struct task *task);
void mark_execed(struct task *task);

/* The changes of intent. A task that is being attached to is let go only after that attach has ended. */
void begin_attach(struct task *task);
void end_attach(struct task *task);
void ask_for_detach(struct task *task);
void inherit_intent(struct task *task, const struct task *from);

static inline bool is_held(const struct task *task) {
    return task->state == TASK_IS_HELD;
}

static inline bool is_exiting(const struct task *task) {
    return task->state == TASK_IS_EXITING;
}

static inline bool must_stay_stopped(const struct task *task) {
    return task->intent != INTENT_FOLLOW;
}

static inline bool is_hooked(const struct space *space) {
    return space != NULL && space->hook.region != NULL;
}

#endif
