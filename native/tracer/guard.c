/* Decide whether our set-up syscalls are safe in a task. */
#include "tracer.h"

#include <sys/stat.h>

long own_filters;

/* The oldest ancestor that has as many filters as we do; 0 if it came from outside our pid namespace. */
static int origin_of_filters(int pid) {
    for (int depth = 0; depth < 4096; depth++) {
        int parent = status_field(pid, "PPid");
        if (parent == 0) return 0;
        if (parent < 0 || status_field(parent, "Seccomp_filters") != own_filters) break;
        pid = parent;
    }
    return pid;
}

/* Filters can only be added, so as many as a common ancestor has are the same ones. */
static bool only_inherited(const struct task *task) {
    if (own_filters < 0 || status_field(task->tid, "Seccomp_filters") != own_filters + has_vsyscall_filter())
        return false;
    static int related = -1; /* what the attached process starts later descends from it */
    if (related < 0) related = !options.pid || origin_of_filters(task->pid) == origin_of_filters(getpid());
    return related;
}

/* NULL if the set-up may go on, else the problem. */
const char *clear_way(struct task *task, bool *suspended) {
    const int GET_DISPATCH = 0x4211, STRICT = 1;
    u64 dispatch[4] = {0};
    *suspended = false;
    if (options.pid && !ptrace(GET_DISPATCH, task->tid, sizeof dispatch, dispatch) && dispatch[0] && !options.force)
        return "dispatch";
    long mode = status_field(task->tid, "Seccomp");
    if (mode <= 0) return NULL;
    bool inherited = mode != STRICT && only_inherited(task);
    if (inherited && options.rehearsed >> task->space->abi & 1) return NULL;
    *suspended = !ptrace(PTRACE_SETOPTIONS, task->tid, 0, trace_options() | PTRACE_O_SUSPEND_SECCOMP);
    if (*suspended || (options.force && mode != STRICT)) return NULL;
    return mode == STRICT ? "strict" : inherited ? "rehearsal" : "seccomp";
}

/* The kernel withholds a set-uid program's privileges from a process that an ordinary user traces. */
void check_set_id(struct task *task) {
    char path[64];
    struct stat program, process;
    snprintf(path, sizeof path, "/proc/%d/exe", task->tid);
    if (stat(path, &program) || !(program.st_mode & (S_ISUID | S_ISGID))) return;
    *strrchr(path, '/') = 0;
    if (stat(path, &process)) return;
    if ((program.st_mode & S_ISUID && program.st_uid != process.st_uid) ||
        (program.st_mode & S_ISGID && program.st_gid != process.st_gid))
        report_problem(task->space, "set-id", 0);
}
