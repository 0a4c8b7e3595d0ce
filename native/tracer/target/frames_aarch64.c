#include <elf.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

#include "tracer/target/frames.h"

enum { SYSCALL_NUMBER_REGISTER = 8, FRAME_POINTER = 29, LINK_REGISTER = 30, STACK_POINTER = 31, SAVED_FLAGS = 31 };
enum { CONDITION_FLAGS = 0xf0000000, BRANCH_TYPE = 3 << 10 };
enum { NOTE_OF_SIGNATURE_MASKS = 0x406, NOTE_OF_CONTROL_STACK = 0x410 };

word register_value(const struct registers *registers, u32 number) {
    if (number >= STACK_POINTER) {
        return registers->values.sp;
    }
    return registers->values.regs[number];
}

void set_register_value(struct registers *registers, u32 number, word value) {
    if (number >= STACK_POINTER) {
        registers->values.sp = value;
    } else {
        registers->values.regs[number] = value;
    }
}

word frame_pointer(const struct registers *registers) {
    return registers->values.regs[FRAME_POINTER];
}

void set_stack_pointer(struct registers *registers, word address) {
    registers->values.sp = address;
}

void load_saved_registers(struct registers *registers, const struct hook_frame *frame) {
    for (u32 number = 0; number <= LINK_REGISTER; number++) {
        registers->values.regs[number] = frame->registers[number];
    }
    registers->values.pstate &= ~(u64)CONDITION_FLAGS;
    registers->values.pstate |= frame->registers[SAVED_FLAGS] & CONDITION_FLAGS;
}

void load_spilled_registers(struct registers *registers, const struct anchor *anchor) {
    registers->values.regs[0] = anchor->spilled[SPILLED_RESULT];
    registers->values.regs[1] = anchor->spilled[SPILLED_SCRATCH];
    registers->values.regs[DECIDING_REGISTER] = anchor->spilled[SPILLED_DECIDING];
    registers->values.regs[FRAME_POINTER] = anchor->spilled[SPILLED_FRAME_POINTER];
}

bool emulate_return(int tid, struct registers *registers) {
    (void)tid;
    registers->values.pc = registers->values.regs[LINK_REGISTER];
    return true;
}

word link_register(const struct registers *registers) {
    return registers->values.regs[LINK_REGISTER];
}

word function_argument(int tid, const struct registers *registers, u32 index) {
    (void)tid;
    return registers->values.regs[index];
}

u32 upcoming_syscall_number(const struct registers *registers) {
    return (u32)registers->values.regs[SYSCALL_NUMBER_REGISTER];
}

/* The kernel gives up a restart by itself when the program counter has changed. But a thread that was stopped just
 * after an indirect branch would fault at any instruction that is no landing pad. */
void forget_interrupted_state(struct registers *registers) {
    registers->values.pstate &= ~(u64)BRANCH_TYPE;
}

bool are_same_registers(const struct registers *one, const struct registers *other) {
    return memcmp(one->values.regs, other->values.regs, sizeof one->values.regs) == 0 &&
           one->values.sp == other->values.sp && one->values.pc == other->values.pc &&
           ((one->values.pstate ^ other->values.pstate) & CONDITION_FLAGS) == 0;
}

bool has_swap_happened(const struct registers *registers) {
    return (u32)registers->values.regs[DECIDING_REGISTER] == 0;
}

bool has_shadow_stack(int tid) {
    struct {
        u64 enabled, locked, pointer;
    } stack = {0};
    struct iovec place = {.iov_base = &stack, .iov_len = sizeof stack};
    return ptrace(PTRACE_GETREGSET, tid, NOTE_OF_CONTROL_STACK, &place) == 0 && stack.enabled != 0;
}

/* The request fails where there is no pointer authentication. */
word code_address_mask(int tid) {
    struct {
        u64 data, code;
    } signatures = {0};
    struct iovec place = {.iov_base = &signatures, .iov_len = sizeof signatures};
    ptrace(PTRACE_GETREGSET, tid, NOTE_OF_SIGNATURE_MASKS, &place);
    return ~signatures.code;
}
