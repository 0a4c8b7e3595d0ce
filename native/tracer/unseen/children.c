#include "tracer/unseen/children.h"

#include <linux/sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tracer/process/untraced.h"
#include "tracer/target/proc.h"
#include "tracer/target/remote.h"

enum { DECIMAL = 10, MOST_TRIES_TO_OPEN = 3 };

enum account_state { ACCOUNT_IS_NOT_OPEN, ACCOUNT_IS_OPEN, ACCOUNT_IS_REPORTED };

/* What we know of the ended children of a process. Only a leader has one. */
struct children_account {
    enum account_state state;
    u64 known_faults;          /* of the children that we saw end, and of those from before the trace */
    u64 earlier_orphan_faults; /* the session's `orphan_faults` when this account was opened */
};

struct children_check {
    bool has_begun;
    u64 orphan_faults; /* of the ended children that their own parents have not reaped */
};

static struct children_account *account_of(const struct task *leader) {
    static const struct state_key key = {.size = sizeof(struct children_account)};
    return state_of_feature(leader->features, &key);
}

static struct children_check *check_of(const struct session *session) {
    static const struct state_key key = {.size = sizeof(struct children_check)};
    return state_of_feature(session->states, &key);
}

/* The children of some threads that we do not trace, or trace no longer. */
struct other_children {
    bool are_unknown; /* the kernel does not list them */
    bool has_living;
    u64 faults_of_zombies;
};

static u64 all_faults(const struct task_stat *stat) {
    return stat->own_faults + stat->reaped_faults;
}

static void add_child(const struct session *session, int child, struct other_children *others) {
    struct task_stat stat;
    /* The traced process may be the shell that has started vdsoscope. */
    if (child == session->parent_pid || is_traced_by_us(&session->tasks, child) || !read_task_stat(child, &stat)) {
        return;
    }
    if (stat.is_zombie && stat.threads == 1) {
        others->faults_of_zombies += all_faults(&stat);
    } else {
        others->has_living = true;
    }
}

static void add_children_of_thread(const struct session *session, int pid, int tid, struct other_children *others) {
    char name[PROC_PATH_ROOM];
    snprintf(name, sizeof name, "task/%d/children", tid);
    char *list = proc_read(pid, name, NULL);
    if (list == NULL) {
        others->are_unknown = true;
        return;
    }
    char *rest = list;
    for (int child = (int)strtol(rest, &rest, DECIMAL); child > 0; child = (int)strtol(rest, &rest, DECIMAL)) {
        add_child(session, child, others);
    }
    free(list);
}

static struct other_children other_children_of_process(const struct session *session, int pid) {
    DIR *threads = proc_list(pid, "task");
    if (threads == NULL) {
        return (struct other_children){.are_unknown = true};
    }
    struct other_children others = {0};
    for (int tid = next_number_in(threads); tid >= 0 && !others.has_living; tid = next_number_in(threads)) {
        add_children_of_thread(session, pid, tid, &others);
    }
    closedir(threads);
    return others;
}

static void open_account(const struct session *session, struct task *leader, u64 faults) {
    *account_of(leader) = (struct children_account){
        .state = ACCOUNT_IS_OPEN, .known_faults = faults, .earlier_orphan_faults = check_of(session)->orphan_faults};
}

/* A process that has an untraced child already must wait until that child has gone. Python reports such children. */
static void try_to_open_account(const struct session *session, struct task *leader) {
    int pid = leader->tracee.pid;
    for (int try = 0; try < MOST_TRIES_TO_OPEN; try++) {
        struct task_stat before;
        struct task_stat after;
        bool is_readable = read_task_stat(pid, &before);
        struct other_children others = other_children_of_process(session, pid);
        if (!is_readable || others.has_living || !read_task_stat(pid, &after)) {
            return;
        }
        /* If a child is reaped while we read the list, the kernel may skip another one. */
        if (!others.are_unknown && before.reaped_faults == after.reaped_faults) {
            open_account(session, leader, after.reaped_faults + others.faults_of_zombies);
            return;
        }
    }
}

static bool is_counting(const struct session *session) {
    return check_of(session)->has_begun && !session->is_leaving;
}

static void report(struct session *session, struct task *leader) {
    if (leader != NULL && leader->space != NULL && account_of(leader)->state != ACCOUNT_IS_REPORTED) {
        account_of(leader)->state = ACCOUNT_IS_REPORTED;
        report_problem(session, leader->space, PROBLEM_UNTRACED_TASK);
    }
}

static bool has_open_account(const struct task *leader) {
    return leader != NULL && account_of(leader)->state == ACCOUNT_IS_OPEN;
}

/* We cannot tell which process adopts an orphan, so any process that was there at the time may reap it. */
static void check_faults(struct session *session, struct task *leader, u64 faults) {
    const struct children_account *account = account_of(leader);
    u64 of_orphans = check_of(session)->orphan_faults - account->earlier_orphan_faults;
    if (has_open_account(leader) && faults > account->known_faults + of_orphans) {
        report(session, leader);
    }
}

static void check_thread(struct session *session, const struct task *task) {
    int pid = task->tracee.pid;
    struct task *leader = find_task(&session->tasks, pid);
    if (!has_open_account(leader)) {
        return;
    }
    struct other_children others = {0};
    add_children_of_thread(session, pid, task->tracee.tid, &others);
    if (task != leader && !others.has_living && others.faults_of_zombies == 0) {
        return;
    }
    /* The total is read before the zombies are, so that one that is reaped meanwhile does not count twice. */
    struct task_stat stat;
    if (!read_task_stat(pid, &stat)) {
        return;
    }
    if (others.faults_of_zombies > 0) {
        others.faults_of_zombies = 0;
        add_children_of_thread(session, pid, task->tracee.tid, &others);
    }
    if (others.has_living) {
        report(session, leader);
    }
    check_faults(session, leader, stat.reaped_faults + others.faults_of_zombies);
}

static void check_for_untraced_threads(struct session *session, struct task *leader) {
    if (has_open_account(leader) && has_untraced_thread(&session->tasks, leader->tracee.pid)) {
        report(session, leader);
    }
}

/* The children that an ending process has not reaped go to another parent. */
static void give_up_orphans(struct session *session, struct task *leader, u64 reaped_faults) {
    struct children_account *account = account_of(leader);
    if (account->state != ACCOUNT_IS_OPEN) {
        check_of(session)->orphan_faults += account->known_faults;
        account->known_faults = 0;
    } else if (account->known_faults > reaped_faults) {
        check_of(session)->orphan_faults += account->known_faults - reaped_faults;
        account->known_faults = reaped_faults;
    }
}

static bool is_leader(const struct task *task) {
    return task->tracee.tid == task->tracee.pid && task->space != NULL;
}

static bool is_wanted(const struct settings *settings) {
    return !settings->leaves_children && !(settings->mode & MODE_WARP);
}

/* Children from before the trace do not count as untraced. */
static void open_accounts(struct session *session) {
    check_of(session)->has_begun = true;
    FOR_EACH_TASK (task, &session->tasks) {
        if (!is_leader(task)) {
            continue;
        }
        if (is_attach(&session->context)) {
            try_to_open_account(session, task);
        } else {
            open_account(session, task, 0);
        }
    }
}

static void on_clone(struct session *session, struct task *parent, struct task *child, u64 clone_flags) {
    (void)parent;
    (void)clone_flags;
    if (is_counting(session) && is_leader(child)) {
        open_account(session, child, 0);
    }
}

static void on_exit_stop(struct session *session, struct task *task) {
    if (!is_counting(session)) {
        return;
    }
    check_thread(session, task);
    struct task_stat stat;
    if (!is_leader(task) || !read_task_stat(task->tracee.pid, &stat)) {
        return;
    }
    if (stat.threads > 1) {
        check_for_untraced_threads(session, task);
    }
    give_up_orphans(session, task, stat.reaped_faults);
}

static void on_syscall_entry(struct session *session, struct task *task) {
    u64 flags = 0;
    if (task->syscall.known == KNOWN_CLONE) {
        flags = task->syscall.arguments[0];
    } else if (task->syscall.known == KNOWN_CLONE3) {
        flags = peek_integer(task->tracee.tid, task->syscall.arguments[0], sizeof flags);
    }
    if (flags & CLONE_UNTRACED) {
        report(session, find_task(&session->tasks, task->tracee.pid));
    }
}

/* With CLONE_PARENT, the command can give the tracer itself a child. */
static void report_sibling_of_command(struct session *session) {
    link_tell_trouble(&session->context.link, &session->command, (struct trouble){.problem = PROBLEM_UNTRACED_TASK});
}

static void on_zombie(struct session *session, int tid) {
    struct task *task = find_task(&session->tasks, tid);
    if (!is_counting(session) || (task != NULL && task->tracee.pid != tid)) {
        return;
    }
    struct task_stat stat;
    if (!read_task_stat(tid, &stat)) {
        check_of(session)->orphan_faults += UINT32_MAX; /* /proc hides it, so any total may be right from now on */
        return;
    }
    if (!stat.is_zombie || !stat.is_leader) {
        return;
    }
    if (task != NULL) {
        check_faults(session, task, stat.reaped_faults);
        give_up_orphans(session, task, stat.reaped_faults);
    } else if (stat.parent == getpid() && tid != session->root_pid && !is_traced_by_us(&session->tasks, tid)) {
        report_sibling_of_command(session);
    }
    struct task *parent = find_task(&session->tasks, stat.parent);
    if (parent != NULL && is_exiting(parent)) {
        check_of(session)->orphan_faults += all_faults(&stat);
    } else if (parent != NULL) {
        account_of(parent)->known_faults += all_faults(&stat);
    }
}

/* This looks only at the children of main threads, which is quick. */
static void check_leaders(struct session *session) {
    FOR_EACH_TASK (task, &session->tasks) {
        if (!is_counting(session) || !is_leader(task) || is_exiting(task)) {
            continue;
        }
        if (account_of(task)->state == ACCOUNT_IS_NOT_OPEN) {
            try_to_open_account(session, task);
        } else {
            check_thread(session, task);
        }
    }
}

static void check_every_thread(struct session *session) {
    if (!is_counting(session)) {
        return;
    }
    FOR_EACH_TASK (task, &session->tasks) {
        check_thread(session, task);
        if (is_leader(task)) {
            check_for_untraced_threads(session, task);
        }
    }
    if (is_attach(&session->context)) {
        return;
    }
    struct other_children ours = {0};
    add_children_of_thread(session, getpid(), getpid(), &ours);
    if (ours.has_living || ours.faults_of_zombies > 0) {
        report_sibling_of_command(session);
    }
}

const struct feature children_feature = {
    .is_wanted = is_wanted,
    .on_start = open_accounts,
    .on_periodic_check = check_leaders,
    .on_end = check_every_thread,
    .on_clone = on_clone,
    .on_exit_stop = on_exit_stop,
    .on_zombie = on_zombie,
    .on_syscall_entry = on_syscall_entry,
};
