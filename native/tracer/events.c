/* What to do at each ptrace stop. */
#include "tracer.h"

bool holding;   /* tasks stay stopped, and new programs are not hooked */
bool attaching; /* no task has a space yet */

long trace_options(void) {
    return PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
           PTRACE_O_TRACEVFORKDONE | (options.vsyscall ? PTRACE_O_TRACESECCOMP : 0);
}

/* The shell waits for vdsoscope, not for the command, so vdsoscope stops and goes on with it. */
static void mirror(bool stopped) {
    static bool mirrored;
    if (!options.foreground || options.pid || stopped == mirrored) return;
    if (parent_pid == getppid()) kill(parent_pid, (mirrored = stopped) ? SIGSTOP : SIGCONT);
}

void resume(struct task *task) {
    int event = task->status >> 16, signal = WSTOPSIG(task->status);
    task->held = holding;
    if (holding) return;
    task->listening = event == PTRACE_EVENT_STOP && signal != SIGTRAP; /* job control has stopped it */
    task->in_vfork = event == PTRACE_EVENT_VFORK;
    if (task->pid == root && event == PTRACE_EVENT_STOP) mirror(task->listening);
    int request = task->listening                                   ? PTRACE_LISTEN
                  : task->space && (options.all || options.no_vdso) ? PTRACE_SYSCALL
                                                                    : PTRACE_CONT;
    ptrace(request, task->tid, 0, event || signal == (SIGTRAP | 0x80) ? 0 : signal);
}

static void on_exec(struct task *task) {
    word former = task->tid;
    ptrace(PTRACE_GETEVENTMSG, task->tid, 0, &former);
    struct task *caller = find_task(former);
    if (caller && caller != task) { /* a thread has taken over its leader's id */
        end_syscall(task, false, 0);
        free(task->call.opcodes);
        task->call = caller->call, caller->call.open = false, caller->call.opcodes = NULL;
        remove_task(caller);
    }
    if (attaching) return;
    if (!task->space) first_exec(task);
    end_syscall(task, true, 0);
    leave_space(task);
    new_space(task);
    if (holding) return;
    task->space->stacks_known = true;
    check_set_id(task);
    if (options.no_vdso) hide_vdso(task);
    else install(task, false);
    if (task->space->problem && !task->dead) report_problem(task->space, task->space->problem, task->space->error);
    seat(task);
    claim(task, 0, task->stack);
}

static void on_clone(struct task *parent, int event) {
    word tid = 0;
    if (ptrace(PTRACE_GETEVENTMSG, parent->tid, 0, &tid)) return;
    struct task *child = find_task(tid);
    if (child && (child->space || !child->held)) return; /* the attach has found it first */
    if (!child) {
        int status;
        if (TEMP_FAILURE_RETRY(waitpid(tid, &status, __WALL)) < 0 || !WIFSTOPPED(status)) return;
        (child = add_task(tid))->status = status;
    }
    if (parent->space) adopt(parent, child, event);
    resume(child);
}

void handle(int tid, int status) {
    struct task *task = find_task(tid);
    if (!WIFSTOPPED(status)) {
        if (tid == root && root_status < 0) root_status = status, mirror(false);
        if (task) remove_task(task);
        return;
    }
    if (!task) { /* a new child, which waits until its parent has told us of it */
        task = add_task(tid);
        task->status = status, task->held = true;
        return;
    }
    task->status = status, task->in_vfork = false;
    switch (status >> 16) {
    case PTRACE_EVENT_EXEC: on_exec(task); break;
    case PTRACE_EVENT_CLONE:
    case PTRACE_EVENT_FORK:
    case PTRACE_EVENT_VFORK: on_clone(task, status >> 16); break;
    case PTRACE_EVENT_VFORK_DONE:
        if (task->space) claim(task, task->thread_pointer, task->stack);
        break;
    case PTRACE_EVENT_SECCOMP: on_syscall(task); break;
    default:
        if (WSTOPSIG(status) == (SIGTRAP | 0x80)) on_syscall(task);
    }
    resume(task);
}

/* A parent that is killed in the middle of a fork never reports its child. */
void free_strays(void) {
    EACH_TASK(task) {
        if (task->space || !task->held || now() - task->since < 2 * SECOND) continue;
        new_space(task);
        report_problem(task->space, task->space->problem = "orphan", 0);
        resume(task);
    }
}
