#include "tracer/hooking/feature.h"

#include <stdlib.h>
#include <sys/prctl.h>

#include "tracer/counting/events.h"
#include "tracer/hooking/evict.h"
#include "tracer/hooking/faults.h"
#include "tracer/hooking/identity.h"
#include "tracer/hooking/spaces.h"
#include "tracer/process/freeze.h"
#include "tracer/process/untraced.h"
#include "tracer/target/proc.h"

static bool is_wanted(const struct settings *settings) {
    return !settings->hides_vdso;
}

/* The leader may have ended, and then only another thread shows the memory. */
static void plan_for_process(struct session *session, int pid) {
    DIR *threads = proc_list(pid, "task");
    if (threads == NULL) {
        return;
    }
    int tid = next_number_in(threads);
    while (tid >= 0 && has_ended(tid)) {
        tid = next_number_in(threads);
    }
    closedir(threads);
    plan_ahead(&session->patcher, tid);
}

static enum problem prepare_attach(struct session *session, int pid) {
    plan_for_process(session, pid);
    return why_not_stop(&session->patcher.guard, pid);
}

/* Nothing may run the vDSO while it is patched, and whatever is patched must be restored. */
static enum problem why_not_now(const struct session *session, const struct task *chosen) {
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->space == chosen->space && !is_at_rest(session, task)) {
            return PROBLEM_UNSTOPPABLE;
        }
    }
    if (has_untraced_sharer(&session->tasks, chosen)) {
        return PROBLEM_SHARES_MEMORY;
    }
    return PROBLEM_NONE;
}

/* Any stopped thread can make the set-up's syscalls, but the spawner is known to have our seccomp filters. */
static struct task *best_thread_for_set_up(const struct session *session, struct task *any) {
    struct task *spawner = find_task(&session->tasks, session->context.settings.spawner);
    if (spawner != NULL && spawner->space == any->space && is_held(spawner)) {
        return spawner;
    }
    return any;
}

static void try_to_hook(struct session *session, struct task *chosen, bool can_try_again) {
    struct space *space = chosen->space;
    space->program = describe_program(space->program.pid);
    enum problem problem = why_not_now(session, chosen);
    if (problem != PROBLEM_NONE) {
        /* The usual sharer is a vfork's parent or child, which soon has memory of its own. */
        space->hook =
            (struct installed_hook){.trouble.problem = problem, .should_try_again = problem == PROBLEM_SHARES_MEMORY};
        return;
    }
    struct thread_list threads = list_held_threads(&session->tasks, space);
    hook_space(session, chosen, threads, can_try_again);
    free((void *)threads.tids);
    identify_running_threads(&session->tasks, space);
}

static bool hook_running_process(struct session *session, struct task *task, bool can_try_again) {
    const struct installed_hook *hook = &task->space->hook;
    if (is_hooked(task->space) || (hook->trouble.problem != PROBLEM_NONE && !hook->should_try_again)) {
        return false;
    }
    try_to_hook(session, best_thread_for_set_up(session, task), can_try_again);
    return hook->should_try_again;
}

static void report_if_unhooked(struct session *session, struct task *task) {
    struct space *space = task->space;
    if (is_hooked(space)) {
        return;
    }
    if (space->hook.trouble.problem == PROBLEM_NONE) {
        space->hook.trouble.problem = PROBLEM_UNSTOPPABLE;
    }
    report_trouble(session, space, space->hook.trouble);
}

static void hook_new_program(struct session *session, struct task *task) {
    struct space *space = task->space;
    hook_space(session, task, (struct thread_list){0}, false);
    if (space->hook.trouble.problem != PROBLEM_NONE && !task->tracee.is_dead) {
        report_trouble(session, space, space->hook.trouble);
    }
    identify_first_thread(task);
}

static void on_clone(struct session *session, struct task *parent, struct task *child, u64 clone_flags) {
    if (child->space != parent->space) {
        adopt_forked_hook(session, child, parent->space);
    }
    if (is_hooked(child->space)) {
        identify_child(parent, child, clone_flags);
    }
}

static void on_vfork_done(struct session *session, struct task *parent) {
    (void)session;
    identify_after_vfork(parent);
}

static void on_signal(struct session *session, struct task *task) {
    enum signals_fate fate = evict_for_signal(session, task);
    if (fate == SIGNAL_IS_DROPPED) {
        task->tracee.status = without_signal(task->tracee.status);
    } else if (fate == SIGNAL_IS_DELIVERED && is_stopped_by_fault(task)) {
        note_fault(task);
    }
}

static void on_exit_stop(struct session *session, struct task *task) {
    close_open_call(session, task);
    settle_last_call(session, task);
    check_hook_of(session, task);
}

static void on_leaving_space(struct session *session, struct task *task) {
    (void)session;
    forget_identity(task);
}

static void on_space_end(struct session *session, struct space *space) {
    if (is_hooked(space)) {
        leave_region(session, space->hook.region);
    }
}

static bool may_forbid_counter(const struct syscall *syscall) {
    if (syscall->known == KNOWN_PRCTL) {
        return syscall->arguments[0] == PR_SET_SECCOMP || syscall->arguments[0] == PR_SET_TSC;
    }
    return syscall->known == KNOWN_SECCOMP;
}

static void on_syscall_entry(struct session *session, struct task *task) {
    if (is_exec(task->syscall.known)) {
        check_hook_of(session, task); /* Afterwards there is nothing left to look at. */
    }
    if (may_forbid_counter(&task->syscall)) {
        distrust_counter(session, task->space);
    }
}

const struct feature hooking_feature = {
    .is_wanted = is_wanted,
    .on_periodic_check = check_all_hooks,
    .before_attach = prepare_attach,
    .on_attach = hook_running_process,
    .after_attach = report_if_unhooked,
    .before_detach = unhook_chosen_tasks,
    .on_stop = follow_open_call,
    .on_clone = on_clone,
    .on_vfork_done = on_vfork_done,
    .on_exec = hook_new_program,
    .on_signal = on_signal,
    .on_exit_stop = on_exit_stop,
    .on_program_end = close_open_call,
    .on_leaving_space = on_leaving_space,
    .on_space_end = on_space_end,
    .wants_syscall_stops = awaits_sigreturn,
    .on_syscall_entry = on_syscall_entry,
};
