#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

#include "tracer/target/frames.h"
#include "tracer/target/remote.h"

enum { AX, CX, DX, BX, SP, BP, SI, DI, R8, COMPAT_REGISTERS = 8 };
enum { ZERO_FLAG = 1 << 6, NOTE_OF_SHADOW_STACK = 0x204 };

static size_t offset_of_register(u32 number) {
#define AT(name) offsetof(struct user_regs_struct, name)
    static const size_t offsets[SAVED_REGISTERS] = {
        AT(rax), AT(rcx), AT(rdx), AT(rbx), AT(rsp), AT(rbp), AT(rsi), AT(rdi),
        AT(r8),  AT(r9),  AT(r10), AT(r11), AT(r12), AT(r13), AT(r14), AT(r15),
    };
#undef AT
    return offsets[number % SAVED_REGISTERS];
}

word register_value(const struct registers *registers, u32 number) {
    word value = 0;
    memcpy(&value, (const u8 *)&registers->values + offset_of_register(number), word_size_of(registers->abi));
    return value;
}

void set_register_value(struct registers *registers, u32 number, word value) {
    if (registers->abi == ABI_COMPAT) {
        value = (u32)value;
    }
    memcpy((u8 *)&registers->values + offset_of_register(number), &value, sizeof value);
}

word frame_pointer(const struct registers *registers) {
    return register_value(registers, BP);
}

void set_stack_pointer(struct registers *registers, word address) {
    set_register_value(registers, SP, address);
}

static u32 register_count(enum abi abi) {
    if (abi == ABI_COMPAT) {
        return COMPAT_REGISTERS;
    }
    return SAVED_REGISTERS;
}

void load_saved_registers(struct registers *registers, const struct hook_frame *frame) {
    for (u32 number = 0; number < register_count(registers->abi); number++) {
        if (number != SP) {
            set_register_value(registers, number, frame->registers[number]);
        }
    }
}

void load_spilled_registers(struct registers *registers, const struct anchor *anchor) {
    set_register_value(registers, AX, anchor->spilled[SPILLED_RESULT]);
    set_register_value(registers, CX, anchor->spilled[SPILLED_SCRATCH]);
    set_register_value(registers, BP, anchor->spilled[SPILLED_FRAME_POINTER]);
}

bool emulate_return(int tid, struct registers *registers) {
    u32 size = word_size_of(registers->abi);
    word address = 0;
    if (!peek(tid, stack_pointer(registers), &address, size)) {
        return false;
    }
    set_program_counter(registers, address);
    set_stack_pointer(registers, stack_pointer(registers) + size);
    return true;
}

word link_register(const struct registers *registers) {
    (void)registers;
    return 0;
}

word function_argument(int tid, const struct registers *registers, u32 index) {
    static const u8 in_registers[MOST_ARGUMENTS] = {DI, SI, DX, CX, R8};
    if (registers->abi == ABI_COMPAT) {
        return (u32)peek_integer(tid, stack_pointer(registers) + (1 + index) * sizeof(u32), sizeof(u32));
    }
    return register_value(registers, in_registers[index]);
}

u32 upcoming_syscall_number(const struct registers *registers) {
    return (u32)register_value(registers, AX);
}

void forget_interrupted_state(struct registers *registers) {
    registers->values.orig_rax = -1;
}

bool are_same_registers(const struct registers *one, const struct registers *other) {
    for (u32 number = 0; number < register_count(one->abi); number++) {
        if (register_value(one, number) != register_value(other, number)) {
            return false;
        }
    }
    return one->values.rip == other->values.rip && (u16)one->values.eflags == (u16)other->values.eflags;
}

bool has_swap_happened(const struct registers *registers) {
    return (registers->values.eflags & ZERO_FLAG) != 0;
}

/* The request fails unless the thread has one. */
bool has_shadow_stack(int tid) {
    u64 pointer = 0;
    struct iovec place = {.iov_base = &pointer, .iov_len = sizeof pointer};
    return ptrace(PTRACE_GETREGSET, tid, NOTE_OF_SHADOW_STACK, &place) == 0;
}

word code_address_mask(int tid) {
    (void)tid;
    return ~0UL;
}
