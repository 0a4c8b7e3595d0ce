/* Make syscalls in a stopped task. Until end_injection its registers are ours, so keep it short. */
#include "tracer.h"

#include <sys/syscall.h>

static bool is_syscall_stop(int status) { return WSTOPSIG(status) == (SIGTRAP | 0x80); }

/* Run to the next syscall stop or trap. A death is left for the main loop to collect. */
static bool step(struct task *task, int request, bool *stop_pending) {
    for (;;) {
        siginfo_t info;
        if (task->dead || ptrace(request, task->tid, 0, 0)) return task->dead = true, false;
        /* A killed leader is not reported while its threads are unreaped, so look at each tick. */
        while (waitid(P_PID, task->tid, &info, WEXITED | WNOWAIT | __WALL))
            if (errno != EINTR || has_ended(task->tid)) return task->dead = true, false;
        if (info.si_code != CLD_TRAPPED) return task->dead = true, false;
        task->status = info.si_status << 8 | 0x7f;
        waitid(P_PID, task->tid, &info, WSTOPPED | WNOHANG | __WALL);
        int event = task->status >> 16;
        if (request == PTRACE_SYSCALL ? is_syscall_stop(task->status) : event == PTRACE_EVENT_STOP) return true;
        if (!event && WSTOPSIG(task->status) == SIGSTOP) *stop_pending = true; /* the one that cannot be blocked */
        else if (!event && request == PTRACE_SYSCALL) return false;            /* our syscall was trapped */
        if (request == PTRACE_CONT) ptrace(PTRACE_INTERRUPT, task->tid, 0, 0);
    }
}

/* Bring the task to where signals are delivered: there no syscall is under way, and an interrupted one restarts. */
bool settle(struct task *task, bool *stop_pending) {
    return !ptrace(PTRACE_INTERRUPT, task->tid, 0, 0) && step(task, PTRACE_CONT, stop_pending);
}

/* `at` is the address of a syscall instruction. */
bool begin_injection(struct injection *in, struct task *task, word at) {
    u64 all = -1;
    *in = (struct injection){.task = task, .at = at};
    if (task->status >> 16 != PTRACE_EVENT_STOP && !settle(task, &in->stop_pending)) return false;
    return get_registers(task->tid, &in->saved) >= 0 && !ptrace(PTRACE_GETSIGMASK, task->tid, sizeof all, &in->mask) &&
           !ptrace(PTRACE_SETSIGMASK, task->tid, sizeof all, &all);
}

long inject(struct injection *in, int which, const word a[6]) {
    static const int numbers[ABIS][4] = {{SYS_mmap, SYS_munmap, SYS_memfd_create, SYS_close}, {192, 91, 356, 6}};
    struct task *task = in->task;
    int abi = task->space->abi;
    registers r = in->saved;
    PC(r) = in->at;
#ifdef __x86_64__
    r.rax = numbers[abi][which], r.orig_rax = -1;
    if (abi == NATIVE) r.rdi = a[0], r.rsi = a[1], r.rdx = a[2], r.r10 = a[3], r.r8 = a[4], r.r9 = a[5];
    else r.rbx = a[0], r.rcx = a[1], r.rdx = a[2], r.rsi = a[3], r.rdi = a[4], r.rbp = a[5];
#define RESULT r.rax
#else
    r.regs[8] = numbers[abi][which];
    for (int i = 0; i < 6; i++) r.regs[i] = a[i];
#define RESULT r.regs[0]
#endif
    if (!set_registers(task->tid, &r)) return -ESRCH;
    for (int stop = 0; stop < 2; stop++)
        if (!step(task, PTRACE_SYSCALL, &in->stop_pending)) return -EPERM;
    if (get_registers(task->tid, &r) < 0) return -ESRCH;
    return abi == COMPAT && (u32)RESULT > -4096u ? (i32)RESULT : abi == COMPAT ? (long)(u32)RESULT : (long)RESULT;
}

void end_injection(struct injection *in) {
    struct task *task = in->task;
    if (!settle(task, &in->stop_pending)) return;
    set_registers(task->tid, &in->saved);
    ptrace(PTRACE_SETSIGMASK, task->tid, sizeof in->mask, &in->mask);
    if (in->stop_pending) syscall(SYS_tgkill, task->pid, task->tid, SIGSTOP);
}
