/* The traced threads and their address spaces, and the table that finds a thread by its id.
 * The main thread owns them all. */
#ifndef PROCESS_TASK_H
#define PROCESS_TASK_H

#include "tracer/collect/outside_walk.h"
#include "tracer/patch/install.h"
#include "tracer/target/registers.h"

/* It is freed with the last task that leaves it. */
struct space {
    struct program_message program;
    enum abi abi;
    int users;
    struct installed_hook hook;
    word syscall_gate; /* i386's __kernel_vsyscall, where syscalls are watched */
    u64 last_harvest;
    u64 cpu_seen; /* its process's CPU time, as far as the session has it */
    bool is_threaded;
    bool stacks_are_known; /* we have seen each of its threads start */
    bool is_blurred;       /* two processes carry its number, so no call can be told to be either's */
    bool is_overwritten;
    bool has_had_handler_on_hook;
    bool has_unread_syscalls;
    int last_try;      /* of an attach to hook it */
    bool is_reported;  /* by that attach, at its end */
    bool is_done_with; /* at a detach: it has been restored, or reported as not restored */
};

struct uring_thread;

struct syscall {
    bool is_open; /* it is under way, and is to be shown */
    enum abi abi;
    long number;
    word arguments[SYSCALL_ARGUMENTS];
    u64 start_time;
    struct origin origin;
    struct uring_thread *uring; /* owned; NULL until the thread uses io_uring */
};

enum call_state {
    CALL_IS_CLOSED,
    CALL_IS_RUNNING,
    CALL_IS_IN_HANDLER, /* or, without one, about to be killed */
    CALL_IS_RESUMING,   /* the handler has returned to it, and the thread has been asked to stop */
};

/* A call that a signal has cut into, and that is not counted yet. */
struct open_call {
    enum call_state state;
    u32 syscall_stops;
    struct record record;
    u32 caller;
    struct registers at_start;
    struct registers at_signal;
    bool is_deferred; /* it was taken back, and is to run without the hook once the handler returns */
};

enum account_state { ACCOUNT_IS_NOT_OPEN, ACCOUNT_IS_OPEN, ACCOUNT_IS_REPORTED };

/* What census.c knows of the ended children of a process. Only a leader has one. */
struct children_account {
    enum account_state state;
    u64 known_faults;          /* of the children that we saw end, and of those from before the trace */
    u64 earlier_orphan_faults; /* the session's `orphan_faults` when this account was opened */
};

struct task {
    struct tracee tracee;
    struct space *space; /* none before the first exec, or before its parent has reported it */
    u32 slot;            /* 0 if it counts in its address space's */
    word thread_pointer;
    word stack_top;     /* by which the hook may tell it from other threads; 0 if we have not seen them all start */
    word own_stack_top; /* below which its stack lasts as long as it does; 0 if that is not known */
    bool shares_thread_pointer;
    bool is_held;    /* it is stopped, and we have not let it go on */
    bool must_rest;  /* it is to be held, and a new program of its is not hooked. Its children inherit this and the next
                      */
    bool is_joining; /* it is being attached to, and its syscalls are not watched yet */
    bool is_exiting;
    bool wants_no_new_privs; /* it has set that itself, or an ancestor has. Known only while syscalls are watched */
    int vfork_child;         /* that it waits for, or 0 */
    u64 added_at;
    struct thread_message name; /* as last read, where names are wanted */
    struct syscall syscall;
    struct open_call open_call;
    struct children_account children;
    struct task *next;
    struct task *previous;
    struct task *next_in_bucket;
};

enum { TASK_BUCKETS = 4096 };

struct task_table {
    struct task *first;
    size_t count;
    struct task *buckets[TASK_BUCKETS];
};

/* The body must not remove a task. */
#define FOR_EACH_TASK(each, table) for (struct task * (each) = (table)->first; (each) != NULL; (each) = (each)->next)

struct task *find_task(const struct task_table *table, int tid);

/* As a process of its own, without an address space. */
struct task *add_task(struct task_table *table, int tid);

/* It must have left its address space. */
void delete_task(struct task_table *table, struct task *task);

/* The caller frees the list. */
struct thread_list list_held_threads(const struct task_table *table, const struct space *space);

static inline bool is_hooked(const struct space *space) {
    return space != NULL && space->hook.region != NULL;
}

#endif
