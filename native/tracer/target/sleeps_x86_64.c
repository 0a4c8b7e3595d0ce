/* sleeps.h on x86-64, for 64- and 32-bit tasks. */
#include "tracer/target/sleeps.h"

#include <errno.h>
#include <linux/audit.h>
#include <sys/syscall.h>

#include "tracer/syscalls/time_arguments.h"
#include "tracer/target/filters.h"
#include "tracer/target/registers.h"

enum { COMPAT_RESTART_SYSCALL = 0 };

void avoid_forbidden_restart(struct tracee *tracee) {
    struct registers registers;
    bool may_have_woken_it = event_of(tracee->status) == PTRACE_EVENT_STOP || signal_of(tracee->status) != 0;
    if (!may_have_woken_it || !read_registers(tracee->tid, &registers) || (i32)registers.values.orig_rax == -1 ||
        widen_result(registers.abi, registers.values.rax) != GO_ON_BY_RESTART_SYSCALL) {
        return;
    }
    struct seccomp_data restart = {
        .nr = SYS_restart_syscall, .arch = AUDIT_ARCH_X86_64, .instruction_pointer = program_counter(&registers)};
    if (registers.abi == ABI_COMPAT) {
        restart.nr = COMPAT_RESTART_SYSCALL;
        restart.arch = AUDIT_ARCH_I386;
    }
    if (is_seen_to_forbid(tracee->tid, &restart)) {
        registers.values.rax = REPEAT_UNLESS_HANDLED;
        write_registers(tracee->tid, &registers);
    }
}

static bool is_endless_wait(const struct registers *registers) {
    struct syscall_in_registers syscall;
    find_syscall(registers, &syscall);
    enum known_syscall which = syscall_with_number((i32)syscall.number, registers->abi);
    struct time_arguments times = time_arguments_of(which);
    if (times.role != ROLE_WAIT || which == KNOWN_IPC) {
        return false;
    }
    word timeout = syscall.arguments[times.time - 1];
    if (times.format == TIME_AS_MILLISECONDS) {
        return (i32)timeout < 0;
    }
    return timeout == 0;
}

void repeat_endless_wait(int tid) {
    struct registers registers;
    if (read_registers(tid, &registers) && widen_result(registers.abi, registers.values.rax) == -EINTR &&
        is_endless_wait(&registers)) {
        registers.values.rax = REPEAT_UNLESS_HANDLED;
        write_registers(tid, &registers);
    }
}
