#include "tracer/process/exec.h"

#include <errno.h>

#include "tracer/base/clock.h"
#include "tracer/patch/privileges.h"
#include "tracer/process/lifecycle.h"
#include "tracer/process/spaces.h"
#include "tracer/process/syscall_stops.h"

/* A thread that execs takes over its leader's id. The leader's task goes on as that thread. */
static void merge_with_former_self(struct session *session, struct task *task) {
    unsigned long former_tid = task->tracee.tid;
    ptrace(PTRACE_GETEVENTMSG, task->tracee.tid, 0, &former_tid);
    struct task *former = find_task(&session->tasks, (int)former_tid);
    mark_execed(task);
    task->vfork_child = 0;
    task->tracee.has_inherited_our_filters = former != NULL && former->tracee.has_inherited_our_filters;
    if (former == NULL || former == task) {
        return;
    }
    inherit_intent(task, former);
    task->wants_no_new_privs = former->wants_no_new_privs;
    close_syscall(session, task, (struct syscall_outcome){.ending = SYSCALL_NEVER_RETURNS});
    /* The execve stays open, under the new id. */
    task->syscall = former->syscall;
    former->syscall.is_open = false;
    CALL_FEATURES(on_thread_exec, session, task, former);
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

static void announce_command(struct session *session, const struct task *task) {
    session->started_at = now();
    session->all_watched_at = session->started_at;
    session->command = task->space->program;
    CALL_FEATURES(on_start, session);
    struct started_message started = {.pid = task->tracee.pid, .has_all_filters = !session->launch->has_failed_filter};
    link_tell(&session->context.link, MESSAGE_STARTED, &started, sizeof started);
}

void on_exec_stop(struct session *session, struct task *task) {
    merge_with_former_self(session, task);
    if (task->space == NULL && session->launch != NULL) {
        session->patcher.guard.added_filters = session->launch->added_filters;
        open_first_exec(session, task);
    }
    CALL_FEATURES(on_program_end, session, task);
    close_syscall(session, task, (struct syscall_outcome){.ending = SYSCALL_HAS_RETURNED, .result = 0});
    leave_space(session, task);
    enter_new_space(session, task);
    detach_if_unwanted(session, task);
    if (!must_stay_stopped(task) && !session->is_leaving) {
        check_privileges(session, task);
        CALL_FEATURES(on_exec, session, task);
    }
    if (session->started_at == 0 && session->launch != NULL) {
        announce_command(session, task);
    }
}
