#include "tracer/target/inject.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tracer/target/proc.h"
#include "tracer/target/remote.h"

/* A death is only looked at, and left for the main loop to collect. */
static bool wait_for_stop(struct tracee *tracee) {
    enum { SIGNAL_SHIFT = 8, STOPPED = 0x7f };
    siginfo_t info;
    /* A killed leader is not reported while its threads are unreaped, so look again at each tick. */
    while (waitid(P_PID, tracee->tid, &info, WEXITED | WNOWAIT | __WALL) != 0) {
        if (errno != EINTR || has_ended(tracee->tid)) {
            return false;
        }
    }
    if (info.si_code != CLD_TRAPPED) {
        return false;
    }
    tracee->status = info.si_status << SIGNAL_SHIFT | STOPPED;
    /* It is a stop, so take it off the queue: the main loop must not see it again. */
    waitid(P_PID, tracee->tid, &info, WSTOPPED | WNOHANG | __WALL);
    return true;
}

static bool run_to_next_stop(struct injection *injection, int request) {
    struct tracee *tracee = injection->tracee;
    if (tracee->is_dead || ptrace(request, tracee->tid, 0, 0) != 0 || !wait_for_stop(tracee)) {
        tracee->is_dead = true;
        return false;
    }
    if (signal_of(tracee->status) == SIGSTOP) {
        injection->owes_stop = true;
    }
    return true;
}

/* False too if a signal other than SIGSTOP comes: as all are blocked, our syscall was trapped. */
static bool run_to_syscall_stop(struct injection *injection) {
    while (run_to_next_stop(injection, PTRACE_SYSCALL)) {
        int status = injection->tracee->status;
        if (is_syscall_stop(status)) {
            return true;
        }
        if (signal_of(status) != 0 && signal_of(status) != SIGSTOP) {
            return false;
        }
    }
    return false;
}

/* Bring the thread to where signals are delivered: there no syscall is under way, and an interrupted one restarts. */
static bool settle(struct injection *injection) {
    struct tracee *tracee = injection->tracee;
    do {
        if (ptrace(PTRACE_INTERRUPT, tracee->tid, 0, 0) != 0 || !run_to_next_stop(injection, PTRACE_CONT)) {
            return false;
        }
    } while (event_of(tracee->status) != PTRACE_EVENT_STOP);
    return true;
}

bool begin_injection(struct injection *injection, struct tracee *tracee, word vdso_end) {
    *injection = (struct injection){.tracee = tracee, .syscall_instruction = vdso_end - INJECTION_ROOM};
    errno = ESRCH;
    if (event_of(tracee->status) != PTRACE_EVENT_STOP && !settle(injection)) {
        return false;
    }
    u64 all_signals = ~0ULL;
    if (!read_registers(tracee->tid, &injection->saved_registers)) {
        return false;
    }
#ifdef __aarch64__
    const u32 instructions[ABI_COUNT] = {0xd4000001};
#else
    const u32 instructions[ABI_COUNT] = {0x050f, 0x80cd};
#endif
    word room = injection->syscall_instruction;
    return peek(tracee->tid, room, &injection->saved_bytes, sizeof(u32)) &&
           poke(tracee->tid, room, &instructions[injection->saved_registers.abi], sizeof(u32)) &&
           ptrace(PTRACE_GETSIGMASK, tracee->tid, sizeof(u64), &injection->saved_mask) == 0 &&
           ptrace(PTRACE_SETSIGMASK, tracee->tid, sizeof(u64), &all_signals) == 0;
}

long inject(struct injection *injection, enum known_syscall which, const word arguments[SYSCALL_ARGUMENTS]) {
    int tid = injection->tracee->tid;
    struct registers registers = injection->saved_registers;
    set_program_counter(&registers, injection->syscall_instruction);
    load_syscall(&registers, which, arguments);
    if (!write_registers(tid, &registers)) {
        return -ESRCH;
    }
    bool has_entered = run_to_syscall_stop(injection);
    if (!has_entered || !run_to_syscall_stop(injection)) {
        return -EPERM;
    }
    if (!read_registers(tid, &registers)) {
        return -ESRCH;
    }
    return widen_result(registers.abi, syscall_result_register(&registers));
}

void end_injection(struct injection *injection) {
    const struct tracee *tracee = injection->tracee;
    if (!settle(injection)) {
        return;
    }
    write_registers(tracee->tid, &injection->saved_registers);
    ptrace(PTRACE_SETSIGMASK, tracee->tid, sizeof(u64), &injection->saved_mask);
    poke(tracee->tid, injection->syscall_instruction, &injection->saved_bytes, sizeof(u32));
    if (injection->owes_stop) {
        syscall(SYS_tgkill, tracee->pid, tracee->tid, SIGSTOP);
    }
}
