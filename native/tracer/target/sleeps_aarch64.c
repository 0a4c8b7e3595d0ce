/* sleeps.h on aarch64, where the kernel keeps to itself that it will call restart_syscall. That shows only at the
 * syscall's entry, which comes before the filters. There the program's own syscall is put back, and is interrupted once
 * more so that its result can be changed. */
#include "tracer/target/sleeps.h"

#include <elf.h>
#include <linux/audit.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "tracer/target/filters.h"
#include "tracer/target/step.h"
#include "tracer/target/stub.h"

enum { RESULT_REGISTER = 0, NUMBER_REGISTER = 8, INSTRUCTION_SIZE = 4 };

/* Only that register is changed: at a syscall stop, x7 is not the program's, and the kernel puts it back. */
static void set_register(int tid, int index, word value) {
    struct registers registers;
    if (read_registers(tid, &registers)) {
        registers.values.regs[index] = value;
        write_registers(tid, &registers);
    }
}

static bool reach_syscall_stop(struct tracee *tracee) {
    return run_to_next_stop(tracee, PTRACE_SYSCALL, 0) && is_syscall_stop(tracee->status);
}

static void repeat_own_syscall(struct tracee *tracee, int number) {
    int tid = tracee->tid;
    if (!reach_syscall_stop(tracee)) {
        return;
    }
    set_register(tid, NUMBER_REGISTER, number);
    ptrace(PTRACE_SETREGSET, tid, NT_ARM_SYSTEM_CALL, &(struct iovec){.iov_base = &number, .iov_len = sizeof number});
    ptrace(PTRACE_INTERRUPT, tid, 0, 0);
    struct registers after;
    if (reach_syscall_stop(tracee) && read_registers(tid, &after) &&
        (i64)syscall_result_register(&after) == GO_ON_BY_RESTART_SYSCALL) {
        set_register(tid, RESULT_REGISTER, REPEAT_UNLESS_HANDLED);
    }
}

/* A thread that is about to get a signal, or that job control has stopped, cannot be run to that entry. */
void avoid_forbidden_restart(struct tracee *tracee) {
    struct registers registers;
    if (event_of(tracee->status) != PTRACE_EVENT_STOP || is_group_stop(tracee->status) ||
        !read_registers(tracee->tid, &registers) || !registers.is_understood ||
        !may_hide_restart(tracee->tid, &registers)) {
        return;
    }
    const struct seccomp_data restart = {.nr = SYS_restart_syscall,
                                         .arch = AUDIT_ARCH_AARCH64,
                                         .instruction_pointer = program_counter(&registers) + INSTRUCTION_SIZE};
    if (is_seen_to_forbid(tracee->tid, &restart)) {
        repeat_own_syscall(tracee, (int)registers.values.regs[NUMBER_REGISTER]);
        settle(tracee, signal_of(tracee->status));
        collect_stop(tracee);
    }
}

/* That cannot be done here, as the result has replaced the first argument. */
void repeat_endless_wait(int tid) {
    (void)tid;
}
