#include "tracer/process/clone.h"

#include <sched.h>

#include "tracer/base/clock.h"
#include "tracer/process/lifecycle.h"
#include "tracer/process/spaces.h"
#include "tracer/target/remote.h"

#define WAIT_FOR_PARENT (2 * SECOND)

/* The kernel picks the kind of event by the child's exit signal, and not by what it shares with its parent. So the
 * event is used only if the flags cannot be read. */
static u64 clone_flags_of(int tid, int event) {
    struct registers registers;
    bool has_registers = read_registers(tid, &registers);
    if (has_registers && is_in_syscall(&registers, KNOWN_CLONE)) {
        return first_syscall_argument(&registers);
    }
    u64 flags = 0;
    if (has_registers && is_in_syscall(&registers, KNOWN_CLONE3) &&
        peek(tid, first_syscall_argument(&registers), &flags, sizeof flags)) {
        return flags;
    }
    if (event == PTRACE_EVENT_FORK) {
        return 0;
    }
    if (event == PTRACE_EVENT_VFORK) {
        return CLONE_VM | CLONE_VFORK;
    }
    return CLONE_VM | CLONE_THREAD;
}

/* The parent sleeps while the child runs in its memory. */
static bool is_vfork(u64 flags) {
    return (flags & (CLONE_VM | CLONE_VFORK | CLONE_THREAD)) == (CLONE_VM | CLONE_VFORK);
}

/* NULL if it has ended first. */
static struct task *wait_for_new_child(struct session *session, int tid) {
    struct wait_event first = {0};
    while (first.tid == 0 && !first.is_no_tracee) {
        first = next_event(session, tid, true);
    }
    if (first.is_no_tracee || !WIFSTOPPED(first.status)) {
        return NULL;
    }
    struct task *child = add_task(&session->tasks, tid);
    child->tracee.status = first.status;
    mark_held(child);
    return child;
}

static void adopt_child(struct session *session, struct task *parent, struct task *child, u64 flags) {
    inherit_intent(child, parent);
    child->wants_no_new_privs = parent->wants_no_new_privs;
    child->tracee.has_inherited_our_filters = parent->tracee.has_inherited_our_filters;
    if (flags & CLONE_VFORK) {
        parent->vfork_child = child->tracee.tid;
    }
    if (flags & CLONE_THREAD) {
        child->tracee.pid = parent->tracee.pid;
    }
    if (flags & CLONE_VM) {
        join_space(child, parent->space);
    } else {
        enter_copy_of_space(child, parent->space);
    }
    CALL_FEATURES(on_clone, session, parent, child, flags);
}

void on_clone_stop(struct session *session, struct task *parent, int event) {
    unsigned long tid = 0;
    if (ptrace(PTRACE_GETEVENTMSG, parent->tracee.tid, 0, &tid) != 0) {
        return;
    }
    struct task *child = find_task(&session->tasks, (int)tid);
    if (child == NULL) {
        child = wait_for_new_child(session, (int)tid);
    }
    /* An attach may have found a new thread first, and then has given it its address space. */
    if (child == NULL || child->space != NULL || !is_held(child)) {
        return;
    }
    u64 flags = clone_flags_of(parent->tracee.tid, event);
    /* The child must be untraced when it execs, or a set-uid program would get no privileges. */
    if (session->context.settings.leaves_children && !must_stay_stopped(parent) && is_vfork(flags)) {
        ptrace(PTRACE_DETACH, child->tracee.tid, 0, 0);
        remove_task(session, child);
        return;
    }
    if (parent->space != NULL) {
        adopt_child(session, parent, child, flags);
    }
    detach_if_unwanted(session, child);
    if (event_of(child->tracee.status) == PTRACE_EVENT_EXIT) {
        mark_exiting(child);
    }
    resume(session, child);
}

void release_orphans(struct session *session) {
    u64 time = now();
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->space == NULL && is_held(task) && time - task->added_at >= WAIT_FOR_PARENT) {
            enter_new_space(session, task);
            task->space->hook.trouble.problem = PROBLEM_ORPHAN;
            report_problem(session, task->space, PROBLEM_ORPHAN);
            resume(session, task);
        }
    }
}
