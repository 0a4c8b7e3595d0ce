/* registers.h on aarch64. */
#include "tracer/target/registers.h"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

enum { SYSCALL_NUMBER_REGISTER = 8 };

bool read_registers(int tid, struct registers *registers) {
    *registers = (struct registers){.abi = ABI_NATIVE, .is_understood = true};
    struct iovec place = {.iov_base = &registers->values, .iov_len = sizeof registers->values};
    if (ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &place) != 0) {
        return false;
    }
    if (place.iov_len != sizeof registers->values) {
        registers->abi = ABI_COMPAT;
        registers->is_understood = false;
    }
    return true;
}

bool write_registers(int tid, const struct registers *registers) {
    struct user_regs_struct values = registers->values;
    struct iovec place = {.iov_base = &values, .iov_len = sizeof values};
    return ptrace(PTRACE_SETREGSET, tid, NT_PRSTATUS, &place) == 0;
}

word program_counter(const struct registers *registers) {
    return registers->values.pc;
}

void set_program_counter(struct registers *registers, word address) {
    registers->values.pc = address;
}

word stack_pointer(const struct registers *registers) {
    return registers->values.sp;
}

word thread_pointer_of(int tid, const struct registers *registers) {
    (void)registers;
    word pointer = 0;
    struct iovec place = {.iov_base = &pointer, .iov_len = sizeof pointer};
    ptrace(PTRACE_GETREGSET, tid, NT_ARM_TLS, &place);
    return pointer;
}

bool is_in_syscall(const struct registers *registers, enum known_syscall which) {
    return registers->is_understood &&
           registers->values.regs[SYSCALL_NUMBER_REGISTER] == number_of_syscall(which, ABI_NATIVE);
}

word first_syscall_argument(const struct registers *registers) {
    return registers->values.regs[0];
}

/* Linux marks an exit in x7, but gVisor cannot be relied on to. */
bool find_syscall(const struct registers *registers, struct syscall_in_registers *syscall) {
    (void)registers;
    (void)syscall;
    return false;
}

void load_syscall(struct registers *registers, enum known_syscall which, const word arguments[SYSCALL_ARGUMENTS]) {
    for (int i = 0; i < SYSCALL_ARGUMENTS; i++) {
        registers->values.regs[i] = arguments[i];
    }
    registers->values.regs[SYSCALL_NUMBER_REGISTER] = number_of_syscall(which, ABI_NATIVE);
}

word syscall_result_register(const struct registers *registers) {
    return registers->values.regs[0];
}

void set_syscall_result(struct registers *registers, i64 result) {
    registers->values.regs[0] = result;
}

void set_syscall_argument(struct registers *registers, enum abi abi, int index, word value) {
    (void)abi;
    registers->values.regs[index] = value;
}

/* By then the kernel no longer looks at x8. */
void redirect_syscall(int tid, struct registers registers, int number) {
    struct iovec place = {.iov_base = &number, .iov_len = sizeof number};
    write_registers(tid, &registers);
    ptrace(PTRACE_SETREGSET, tid, NT_ARM_SYSTEM_CALL, &place);
}

void skip_syscall(int tid, i64 result) {
    struct registers registers;
    if (read_registers(tid, &registers)) {
        set_syscall_result(&registers, result);
        redirect_syscall(tid, registers, -1);
    }
}

bool has_fsgsbase(void) {
    return false;
}
