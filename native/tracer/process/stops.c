#include "tracer/process/stops.h"

#include <errno.h>
#include <unistd.h>

#include "tracer/base/clock.h"
#include "tracer/counting/accounts.h"
#include "tracer/hooking/evict.h"
#include "tracer/hooking/faults.h"
#include "tracer/hooking/identity.h"
#include "tracer/patch/hide.h"
#include "tracer/patch/privileges.h"
#include "tracer/process/spaces.h"
#include "tracer/process/syscall_stops.h"
#include "tracer/target/sleeps.h"
#include "tracer/target/wait.h"
#include "tracer/unseen/cgroup_time.h"
#include "tracer/unseen/children.h"
#include "tracer/uring/feature.h"

#define WAIT_FOR_PARENT (2 * SECOND)

/* The shell waits for vdsoscope, not for the command, so vdsoscope stops and goes on with it. */
static void mirror_job_control(struct session *session, bool is_stopped) {
    const struct context *context = &session->context;
    if (!context->settings.is_foreground || is_attach(context) || is_stopped == session->has_stopped_parent ||
        getppid() != session->parent_pid) {
        return;
    }
    session->has_stopped_parent = is_stopped;
    if (is_stopped) {
        kill(session->parent_pid, SIGSTOP);
    } else {
        kill(session->parent_pid, SIGCONT);
    }
}

static int request_to_resume(const struct session *session, const struct task *task) {
    const struct settings *settings = &session->context.settings;
    if (is_group_stop(task->tracee.status)) {
        return PTRACE_LISTEN;
    }
    bool watches_syscalls = settings->watches_syscalls || settings->hides_vdso || needs_syscall_stops(task);
    if (task->space != NULL && watches_syscalls && !task->is_joining) {
        return PTRACE_SYSCALL;
    }
    return PTRACE_CONT;
}

void resume(struct session *session, struct task *task) {
    int status = task->tracee.status;
    task->is_held = task->must_rest && event_of(status) == PTRACE_EVENT_STOP && !task->tracee.is_dead;
    if (task->is_held || task->tracee.is_dead) {
        return;
    }
    if (task->must_rest) {
        ptrace(PTRACE_INTERRUPT, task->tracee.tid, 0, 0);
    }
    if (task->tracee.pid == session->root_pid && event_of(status) == PTRACE_EVENT_STOP) {
        mirror_job_control(session, is_group_stop(status));
    }
    avoid_forbidden_restart(&task->tracee);
    if (!task->tracee.is_dead) {
        ptrace(request_to_resume(session, task), task->tracee.tid, 0, signal_of(status));
    }
}

void remove_task(struct session *session, struct task *task) {
    close_open_call(session, task);
    abandon_syscall(session, task, task->is_exiting);
    leave_space(session, task);
    delete_task(&session->tasks, task);
}

void remove_all_tasks(struct session *session) {
    while (session->tasks.first != NULL) {
        remove_task(session, session->tasks.first);
    }
}

static void leave_unhooked(struct session *session, struct task *task, enum problem problem) {
    enter_new_space(task);
    task->space->hook.trouble.problem = problem;
    report_problem(session, task->space, problem);
}

/* A thread that execs takes over its leader's id. The leader's task goes on as that thread. */
static void merge_with_former_self(struct session *session, struct task *task) {
    unsigned long former_tid = task->tracee.tid;
    ptrace(PTRACE_GETEVENTMSG, task->tracee.tid, 0, &former_tid);
    struct task *former = find_task(&session->tasks, (int)former_tid);
    task->is_exiting = false;
    task->vfork_child = 0;
    task->tracee.has_inherited_our_filters = former != NULL && former->tracee.has_inherited_our_filters;
    if (former == NULL || former == task) {
        return;
    }
    allow_for_unmetered_exit(session);
    task->must_rest |= former->must_rest;
    task->is_joining |= former->is_joining;
    task->wants_no_new_privs = former->wants_no_new_privs;
    abandon_syscall(session, task, true);
    /* The execve stays open under the new id. By a swap, each submission's memory is freed once. */
    struct syscall leaders = task->syscall;
    task->syscall = former->syscall;
    former->syscall = leaders;
    remove_task(session, former);
}

/* The command has not run an instruction yet. */
static void refuse_command(struct session *session, int pid, enum privilege lost) {
    int status = 0;
    kill(pid, SIGKILL);
    do {
        ptrace(PTRACE_CONT, pid, 0, 0);
    } while (waitpid(pid, &status, __WALL) > 0 || errno == EINTR);
    link_fail(&session->context.link, (struct failed_message){.failure = FAILURE_LOST_PRIVILEGES, .privilege = lost});
}

/* A command that would lack its privileges is refused. For a later program it is too late, so that is reported. */
static void check_privileges(struct session *session, const struct task *task) {
    struct exec_facts exec = {.tid = task->tracee.tid, .file = -1};
    bool is_command = session->launch != NULL && session->started_at == 0;
    if (is_command) {
        exec.file = session->context.settings.program;
    }
    if (session->launch != NULL) {
        exec.is_no_new_privs_ours = session->launch->has_set_no_new_privs && !task->wants_no_new_privs;
    }
    enum privilege lost = find_lost_privilege(exec);
    if (lost != PRIVILEGE_NONE && is_command) {
        refuse_command(session, task->tracee.pid, lost);
    } else if (lost != PRIVILEGE_NONE) {
        report_problem(session, task->space, PROBLEM_LOST_PRIVILEGES);
    }
}

static void prepare_new_program(struct session *session, struct task *task) {
    struct space *space = task->space;
    space->stacks_are_known = true;
    check_privileges(session, task);
    if (!session->context.settings.hides_vdso) {
        hook_space(session, task, (struct thread_list){0}, false);
    } else if (!hide_vdso(task->tracee.tid)) {
        space->hook.trouble.problem = PROBLEM_NOT_HIDDEN;
    }
    if (space->hook.trouble.problem != PROBLEM_NONE && !task->tracee.is_dead) {
        report_trouble(session, space, space->hook.trouble);
    }
    give_slot_to_thread(task);
    publish_identity(task, 0, task->stack_top);
}

void hold_if_unwanted(struct session *session, struct task *task) {
    /* A child that shares its parent's address space stays until it has one of its own. */
    if (session->context.settings.leaves_children && task->space != NULL &&
        task->space->program.pid != session->root_pid) {
        task->must_rest = true;
        session->has_unwanted_tasks = true;
    }
}

static void on_exec(struct session *session, struct task *task) {
    merge_with_former_self(session, task);
    if (task->space == NULL && !is_attach(&session->context)) {
        session->patcher.guard.has_vsyscall_filter = session->launch != NULL && session->launch->has_vsyscall_filter;
        note_first_exec(session, task);
    }
    close_open_call(session, task);
    finish_syscall(session, task, 0);
    bool is_from_vfork = task->space != NULL && task->space->program.pid != task->tracee.pid;
    leave_space(session, task);
    enter_new_space(task);
    if (is_from_vfork) {
        task->space->cpu_seen = 0; /* it has had no space of its own to count in */
    }
    hold_if_unwanted(session, task);
    if (!task->must_rest && !session->is_leaving) {
        prepare_new_program(session, task);
    }
    if (session->started_at == 0 && !is_attach(&session->context)) {
        session->started_at = now();
        session->all_watched_at = session->started_at;
        session->command = task->space->program;
        begin_census(session);
        struct started_message started = {.watches_vsyscalls = session->patcher.guard.has_vsyscall_filter};
        link_tell(&session->context.link, MESSAGE_STARTED, &started, sizeof started);
    }
}

static struct wait_event next_event(struct session *session, int tid, bool may_block) {
    struct wait_event waited = wait_for_event(tid, may_block);
    if (waited.may_have_ended) {
        meter_ended_task(session, waited.tid);
        census_on_death(session, waited.tid);
    }
    return collect_event(waited);
}

/* NULL if it has ended first. */
static struct task *wait_for_new_child(struct session *session, int tid) {
    struct wait_event waited = {0};
    while (waited.tid == 0 && !waited.is_no_tracee) {
        waited = next_event(session, tid, true);
    }
    if (waited.is_no_tracee || !WIFSTOPPED(waited.status)) {
        return NULL;
    }
    struct task *child = add_task(&session->tasks, tid);
    child->tracee.status = waited.status;
    child->is_held = true;
    return child;
}

static void on_clone(struct session *session, struct task *parent, int event) {
    unsigned long tid = 0;
    if (ptrace(PTRACE_GETEVENTMSG, parent->tracee.tid, 0, &tid) != 0) {
        return;
    }
    struct task *child = find_task(&session->tasks, (int)tid);
    /* An attach may have found a new thread first, and then has given it its address space. */
    if (child == NULL) {
        child = wait_for_new_child(session, (int)tid);
    }
    if (child == NULL || child->space != NULL || !child->is_held) {
        return;
    }
    /* It must be untraced when it execs, or a set-uid program would get no privileges. Its memory is its parent's. */
    if (session->context.settings.leaves_children && !parent->must_rest && is_in_vfork(parent, event)) {
        ptrace(PTRACE_DETACH, child->tracee.tid, 0, 0);
        remove_task(session, child);
        return;
    }
    if (parent->space != NULL) {
        adopt_child(session, parent, child, event);
    }
    census_on_birth(session, child);
    hold_if_unwanted(session, child);
    child->is_exiting = event_of(child->tracee.status) == PTRACE_EVENT_EXIT;
    resume(session, child);
}

/* Its memory is still there, for a last look. */
static void on_exit_stop(struct session *session, struct task *task) {
    task->is_exiting = true;
    take_last_readings(session, task);
    close_open_call(session, task);
    watch_urings_at_exit(session, task);
    settle_last_call(session, task);
    abandon_syscall(session, task, true);
    check_space(session, task);
    census_on_exit_stop(session, task);
}

static void on_signal(struct session *session, struct task *task) {
    if (evict_for_signal(session, task) == SIGNAL_IS_DROPPED) {
        task->tracee.status = without_signal(task->tracee.status);
    } else if (is_stopped_by_fault(task)) {
        note_fault(task);
    }
}

static void on_stop(struct session *session, struct task *task, int status) {
    task->tracee.status = status;
    task->tracee.is_dead = false;
    int event = event_of(status);
    if (event != PTRACE_EVENT_EXEC) {
        follow_open_call(session, task);
    }
    if (event == PTRACE_EVENT_EXEC) {
        on_exec(session, task);
    } else if (event == PTRACE_EVENT_CLONE || event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK) {
        on_clone(session, task, event);
    } else if (event == PTRACE_EVENT_VFORK_DONE) {
        wake_from_vfork(task);
    } else if (event == PTRACE_EVENT_EXIT) {
        on_exit_stop(session, task);
    } else if (event == PTRACE_EVENT_SECCOMP || is_syscall_stop(status)) {
        on_syscall_stop(session, task);
    } else if (signal_of(status) != 0) {
        on_signal(session, task);
    }
    resume(session, task);
}

static void on_death(struct session *session, int tid, int status) {
    if (tid == session->root_pid && !session->root_has_ended) {
        session->root_status = status;
        session->root_has_ended = true;
        mirror_job_control(session, false);
    }
    struct task *task = find_task(&session->tasks, tid);
    if (task != NULL) {
        task->is_exiting = true;
        remove_task(session, task);
    }
}

static void on_status(struct session *session, int tid, int status) {
    if (!WIFSTOPPED(status)) {
        on_death(session, tid, status);
        return;
    }
    struct task *task = find_task(&session->tasks, tid);
    if (task == NULL) {
        task = add_task(&session->tasks, tid);
        /* A new child waits until its parent has told us of it. Other strangers have taken over a leader's id. */
        if (event_of(status) == PTRACE_EVENT_STOP) {
            task->tracee.status = status;
            task->is_held = true;
            return;
        }
    }
    on_stop(session, task, status);
}

/* These may need Python, which we may have stopped along with the command. */
static bool may_need_python(int status) {
    return !WIFSTOPPED(status) || event_of(status) == PTRACE_EVENT_EXEC;
}

static void on_event(struct session *session, struct wait_event waited) {
    bool wakes_parent =
        session->has_stopped_parent && may_need_python(waited.status) && waited.tid != session->root_pid;
    if (wakes_parent) {
        mirror_job_control(session, false);
    }
    on_status(session, waited.tid, waited.status);
    if (wakes_parent) {
        mirror_job_control(session, true);
    }
}

void attend(struct session *session) {
    struct wait_event waited = next_event(session, ANY_TRACEE, true);
    if (waited.tid > 0) {
        on_event(session, waited);
    } else if (waited.is_no_tracee) {
        remove_all_tasks(session);
    }
}

bool attend_to(struct session *session, int tid) {
    struct wait_event waited = next_event(session, tid, false);
    if (waited.tid > 0) {
        on_event(session, waited);
        return true;
    }
    /* A thread that execs gives up its id without a word. */
    struct task *task = NULL;
    if (waited.is_no_tracee && tid != ANY_TRACEE) {
        task = find_task(&session->tasks, tid);
    }
    if (task != NULL) {
        remove_task(session, task);
    }
    return task != NULL;
}

bool attend_to_any(struct session *session) {
    return attend_to(session, ANY_TRACEE);
}

void release_orphans(struct session *session) {
    u64 time = now();
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->space == NULL && task->is_held && time - task->added_at >= WAIT_FOR_PARENT) {
            leave_unhooked(session, task, PROBLEM_ORPHAN);
            resume(session, task);
        }
    }
}
