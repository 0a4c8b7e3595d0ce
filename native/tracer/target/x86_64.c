/* registers.h on x86-64, for 64- and 32-bit tasks. */
#include "tracer/target/registers.h"

#include <asm/ldt.h>
#include <errno.h>
#include <sys/auxv.h>
#include <sys/ptrace.h>

#include "tracer/target/remote.h"

enum { COMPAT_CODE_SELECTOR = 0x23, SELECTOR_INDEX_SHIFT = 3, X32_SYSCALL_BIT = 0x40000000 };

bool read_registers(int tid, struct registers *registers) {
    *registers = (struct registers){.abi = ABI_NATIVE, .is_understood = true};
    if (ptrace(PTRACE_GETREGS, tid, 0, &registers->values) != 0) {
        return false;
    }
    if (registers->values.cs == COMPAT_CODE_SELECTOR) {
        registers->abi = ABI_COMPAT;
    }
    return true;
}

bool write_registers(int tid, const struct registers *registers) {
    return ptrace(PTRACE_SETREGS, tid, 0, &registers->values) == 0;
}

word program_counter(const struct registers *registers) {
    return registers->values.rip;
}

void set_program_counter(struct registers *registers, word address) {
    registers->values.rip = address;
}

word stack_pointer(const struct registers *registers) {
    return registers->values.rsp;
}

/* 32-bit code reads it from the first word of the segment that gs selects. */
word thread_pointer_of(int tid, const struct registers *registers) {
    if (registers->abi == ABI_NATIVE) {
        return registers->values.fs_base;
    }
    word selector = registers->values.gs;
    struct user_desc segment = {0};
    if (selector == 0 || ptrace(PTRACE_GET_THREAD_AREA, tid, selector >> SELECTOR_INDEX_SHIFT, &segment) != 0) {
        return 0;
    }
    return (u32)peek_integer(tid, segment.base_addr, sizeof(u32));
}

bool is_in_syscall(const struct registers *registers, enum known_syscall which) {
    u32 number = (u32)registers->values.orig_rax & ~(u32)X32_SYSCALL_BIT;
    return number == number_of_syscall(which, registers->abi);
}

word first_syscall_argument(const struct registers *registers) {
    if (registers->abi == ABI_COMPAT) {
        return (u32)registers->values.rbx;
    }
    return registers->values.rdi;
}

bool find_syscall(const struct registers *registers, struct syscall_in_registers *syscall) {
    const struct user_regs_struct *values = &registers->values;
    const word arguments[ABI_COUNT][SYSCALL_ARGUMENTS] = {
        [ABI_NATIVE] = {values->rdi, values->rsi, values->rdx, values->r10, values->r8, values->r9},
        [ABI_COMPAT] = {values->rbx, values->rcx, values->rdx, values->rsi, values->rdi, values->rbp},
    };
    for (int i = 0; i < SYSCALL_ARGUMENTS; i++) {
        syscall->arguments[i] = arguments[registers->abi][i];
    }
    syscall->number = (long)values->orig_rax;
    syscall->may_be_entry = (long)values->rax == -ENOSYS;
    return true;
}

void set_syscall_argument(struct registers *registers, enum abi abi, int index, word value) {
    struct user_regs_struct *values = &registers->values;
    unsigned long long *const places[ABI_COUNT][SYSCALL_ARGUMENTS] = {
        [ABI_NATIVE] = {&values->rdi, &values->rsi, &values->rdx, &values->r10, &values->r8, &values->r9},
        [ABI_COMPAT] = {&values->rbx, &values->rcx, &values->rdx, &values->rsi, &values->rdi, &values->rbp},
    };
    *places[abi][index] = value;
}

void load_syscall(struct registers *registers, enum known_syscall which, const word arguments[SYSCALL_ARGUMENTS]) {
    for (int i = 0; i < SYSCALL_ARGUMENTS; i++) {
        set_syscall_argument(registers, registers->abi, i, arguments[i]);
    }
    registers->values.rax = number_of_syscall(which, registers->abi);
    registers->values.orig_rax = -1; /* or the kernel might restart the syscall that the stop interrupted */
}

word syscall_result_register(const struct registers *registers) {
    return registers->values.rax;
}

void set_syscall_result(struct registers *registers, i64 result) {
    registers->values.rax = result;
}

void redirect_syscall(int tid, struct registers registers, int number) {
    registers.values.orig_rax = number;
    write_registers(tid, &registers);
}

void skip_syscall(int tid, i64 result) {
    struct registers registers;
    if (read_registers(tid, &registers)) {
        set_syscall_result(&registers, result);
        redirect_syscall(tid, registers, -1);
    }
}

bool has_fsgsbase(void) {
    enum { FSGSBASE_IS_ENABLED = 1 << 1 };
    return (getauxval(AT_HWCAP2) & FSGSBASE_IS_ENABLED) != 0;
}
