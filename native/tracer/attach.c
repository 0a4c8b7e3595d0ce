/* Stop every thread, to attach or to detach. */
#include "tracer.h"

#include <dirent.h>

/* Whether all stopped in time. One that has not is in the kernel, and stops before it runs again. */
static bool freeze(void) {
    holding = true;
    EACH_TASK(task)
        if (!task->held) ptrace(PTRACE_INTERRUPT, task->tid, 0, 0);
    for (u64 start = now();; attend()) {
        u64 waited = now() - start;
        bool all = true;
        EACH_TASK(task) {
            if (task->held || task->in_vfork || (waited > 10 * MILLISECOND && has_ended(task->tid))) continue;
            all = false;
            break;
        }
        if (all || waited > 2 * SECOND) return all;
    }
}

/* io_uring's threads are listed with the others, but never run the program's code. */
static bool is_io_worker(int tid) {
    enum { PF_IO_WORKER = 0x10 };
    char *text = proc_text(tid, "stat", NULL), *fields = text ? strrchr(text, ')') : NULL;
    unsigned flags = 0;
    if (fields) sscanf(fields, ") %*c %*d %*d %*d %*d %*d %u", &flags);
    free(text);
    return flags & PF_IO_WORKER;
}

/* How many threads were new. Those that a seized one starts come by themselves. */
static int seize_threads(int pid) {
    char path[32];
    int found = 0;
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *folder = opendir(path);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        int tid = atoi(entry->d_name);
        if (!tid || find_task(tid) || is_io_worker(tid)) continue;
        if (ptrace(PTRACE_SEIZE, tid, 0, trace_options())) {
            int error = errno;
            long tracer = status_field(tid, "TracerPid");
            if (tracer == getpid() || has_ended(tid)) continue;
            give_up(tracer > 0 ? "traced" : "ptrace", tracer > 0 ? tracer : error);
        }
        if (!tasks) foresee(tid);
        add_task(tid)->pid = pid;
        found++;
    }
    if (folder) closedir(folder);
    return found;
}

static void hook_process(int pid, bool stopped) {
    struct task *chosen = NULL; /* it must be in no syscall and hold no signal */
    EACH_TASK(task)
        if (task->pid == pid && task->held && (!chosen || task->status >> 16 == PTRACE_EVENT_STOP)) chosen = task;
    if (!chosen) return;
    new_space(chosen);
    struct space *space = chosen->space;
    EACH_TASK(task)
        if (task->pid == pid && task != chosen) task->space = space, space->users++, space->threaded = true;
    if (stopped && chosen->status >> 16 == PTRACE_EVENT_STOP) install(chosen, true);
    else space->problem = "unstoppable";
    if (options.all) find_rings(chosen);
    if (space->problem) report_problem(space, space->problem, space->error);
    EACH_TASK(task) {
        registers r = {0};
        if (task->space != space) continue;
        task->thread_pointer = task->held ? thread_pointer_of(task->tid, &r, get_registers(task->tid, &r)) : 0;
        for (struct task *other = tasks; other != task; other = other->next)
            if (other->space == space && other->thread_pointer == task->thread_pointer)
                other->shares_pointer = task->shares_pointer = true;
    }
    EACH_TASK(task)
        if (task->space == space) seat(task), claim(task, task->thread_pointer, 0);
}

/* Let each task that stopped for a signal or an event finish with it, and stop again. A vfork's child
 * runs on until it has memory of its own. */
static bool freeze_cleanly(void) {
    bool stopped = freeze();
    for (int round = 0; stopped && round < 1000; round++) {
        bool again = false, vfork = false;
        EACH_TASK(task) vfork |= task->in_vfork || task->status >> 16 == PTRACE_EVENT_VFORK;
        holding = false;
        EACH_TASK(task) {
            if (!task->held || (task->status >> 16 == PTRACE_EVENT_STOP && !vfork)) continue;
            if (!vfork) ptrace(PTRACE_INTERRUPT, task->tid, 0, 0);
            resume(task);
            again = true;
        }
        if (again && vfork) usleep(1000);
        stopped = freeze();
        if (!again) return stopped;
    }
    return false;
}

void attach(int pid) {
    root = pid, attaching = true;
    signal(SIGCHLD, SIG_DFL);
    foresee(pid);
    while (seize_threads(pid)) continue;
    if (!tasks) give_up("gone", 0);
    bool stopped = freeze_cleanly();
    EACH_TASK(task)
        if (!task->space) task->pid = status_field(task->tid, "Tgid"); /* some were born meanwhile */
    EACH_TASK(task)
        if (!task->space) hook_process(task->pid, stopped);
    EACH_TASK(task)
        if (!task->space) new_space(task), report_problem(task->space, task->space->problem = "unstoppable", 0);
    holding = attaching = false;
    int threads = 0;
    EACH_TASK(task) {
        threads += task->pid == pid;
        if (task->held) resume(task);
    }
    tell("attached %d", threads);
}

void detach(void) {
    freeze();
    poll_rings();
    EACH_TASK(task)
        if (task->held) restore(task);
    EACH_TASK(task) {
        struct space *space = task->space;
        if (space && space->code && !space->restored && !has_ended(task->tid))
            space->restored = true, report_problem(space, "not-restored", 0);
        if (space && space->region) space->region->arena->patient = space->region->arena->counter_safe = 0;
    }
    EACH_TASK(task) {
        int signal = task->status >> 16 || WSTOPSIG(task->status) == (SIGTRAP | 0x80) ? 0 : WSTOPSIG(task->status);
        if (task->held) ptrace(PTRACE_DETACH, task->tid, 0, signal);
    }
    /* Let the calls that are under way be counted and recorded, and the tasks that were slow to stop go. */
    for (u64 start = now(); now() - start < 20 * MILLISECOND; usleep(5000))
        for (int status, tid; (tid = waitpid(-1, &status, __WALL | WNOHANG)) > 0;)
            if (WIFSTOPPED(status)) ptrace(PTRACE_DETACH, tid, 0, 0);
    EACH_TASK(task) remove_task(task);
}
