/* stub.h on x86-64, for 64- and 32-bit tasks. 32-bit code cannot address its data by the program counter, so the stub
 * is assembled here, with its values in its instructions. None of them changes the flags or touches the stack. */
#include "tracer/target/stub.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

#include "tracer/target/remote.h"

/* As instructions encode them. */
enum register_number { AX, CX, DX, BX, SP, BP, SI, DI, R8, R9, R10, R11 };

/* The results with which the kernel marks a syscall to be restarted. */
enum { ERESTARTSYS = 512, ERESTARTNOINTR = 513, ERESTARTNOHAND = 514, ERESTART_RESTARTBLOCK = 516 };

enum { SYSCALL_SIZE = 2, SIGPROCMASK_ARGUMENTS = 4 };

static const struct convention {
    u8 instruction[SYSCALL_SIZE];
    enum register_number arguments[SIGPROCMASK_ARGUMENTS];
    u32 close;
    u32 sigprocmask;
    u32 restart_syscall;
} conventions[ABI_COUNT] = {
    [ABI_NATIVE] = {{0x0f, 0x05}, {DI, SI, DX, R10}, .close = 3, .sigprocmask = 14, .restart_syscall = 219},
    [ABI_COMPAT] = {{0xcd, 0x80}, {BX, CX, DX, SI}, .close = 6, .sigprocmask = 175, .restart_syscall = 0},
};

/* 64-bit code can make 32-bit syscalls too. */
static enum abi abi_of_syscall(int tid, const struct registers *saved) {
    u8 instruction[SYSCALL_SIZE];
    if (peek(tid, saved->values.rip - SYSCALL_SIZE, instruction, sizeof instruction) &&
        memcmp(instruction, conventions[ABI_COMPAT].instruction, sizeof instruction) == 0) {
        return ABI_COMPAT;
    }
    return saved->abi;
}

/* 0 if the thread was not in a syscall, or that succeeded. */
static i64 error_of_syscall(const struct registers *saved) {
    i64 result = widen_result(saved->abi, saved->values.rax);
    if ((i32)saved->values.orig_rax == -1 || result >= 0 || result < -ERESTART_RESTARTBLOCK) {
        return 0;
    }
    return -result;
}

/* What the kernel makes of the registers as the thread leaves its stop, if no handler runs. */
static struct user_regs_struct after_restart(int tid, const struct registers *saved) {
    struct user_regs_struct values = saved->values;
    i64 error = error_of_syscall(saved);
    if (error == ERESTARTSYS || error == ERESTARTNOINTR || error == ERESTARTNOHAND) {
        values.rax = values.orig_rax;
        values.rip -= SYSCALL_SIZE;
    } else if (error == ERESTART_RESTARTBLOCK) {
        values.rax = conventions[abi_of_syscall(tid, saved)].restart_syscall;
        values.rip -= SYSCALL_SIZE;
    }
    return values;
}

enum {
    REX = 0x40,
    REX_WIDE = 8,
    REX_HIGH_REGISTER = 1,
    MOVE_CONSTANT = 0xb8,
    MOVE_REGISTER = 0x89,
    FROM_AX_TO_REGISTER = 0xc0,
    JUMP_SHORT = 0xeb,
    JUMP_THROUGH_MEMORY = 0x25ff,
};

struct assembler {
    struct stub *stub;
    enum abi abi;
    size_t size;
};

static word here(const struct assembler *code) {
    return code->stub->address + code->size;
}

static void emit(struct assembler *code, u64 value, size_t size) {
    memcpy(code->stub->bytes + code->size, &value, size);
    code->size += size;
}

/* Returns its address. */
static word emit_syscall(struct assembler *code) {
    word address = here(code);
    for (int i = 0; i < SYSCALL_SIZE; i++) {
        emit(code, conventions[code->abi].instruction[i], 1);
    }
    return address;
}

static void emit_load(struct assembler *code, enum register_number target, u64 value) {
    u8 prefix = 0;
    size_t size = sizeof(u32);
    if (code->abi == ABI_NATIVE && value != (u32)value) {
        prefix |= REX | REX_WIDE;
        size = sizeof(u64);
    }
    if (target >= R8) {
        prefix |= REX | REX_HIGH_REGISTER;
    }
    if (prefix != 0) {
        emit(code, prefix, 1);
    }
    emit(code, MOVE_CONSTANT + target % R8, 1);
    emit(code, value, size);
}

static void emit_jump_through(struct assembler *code, word place) {
    emit(code, JUMP_THROUGH_MEMORY, sizeof(u16));
    if (code->abi == ABI_NATIVE) {
        place -= here(code) + sizeof(u32);
    }
    emit(code, place, sizeof(u32));
}

static void emit_entries(struct assembler *code) {
    const struct convention *convention = &conventions[code->abi];
    struct stub *stub = code->stub;

    stub->opening = emit_syscall(code);
    emit(code, MOVE_REGISTER, 1);
    emit(code, FROM_AX_TO_REGISTER + convention->arguments[0], 1);
    emit(code, JUMP_SHORT, 1);
    u8 *distance_to_close = stub->bytes + code->size;
    emit(code, 0, 1);

    stub->holding = emit_syscall(code);
    emit_load(code, convention->arguments[0], (u32)-1);
    stub->memfd_place = here(code) - sizeof(u32);

    *distance_to_close = (u8)(here(code) - stub->holding);
    emit_load(code, AX, convention->close);
    stub->plain = emit_syscall(code);
    stub->reentry = stub->plain;
}

static void emit_mask_restoring(struct assembler *code, word mask_place) {
    const struct convention *convention = &conventions[code->abi];
    const u64 arguments[SIGPROCMASK_ARGUMENTS] = {SIG_SETMASK, mask_place, 0, sizeof(u64)};
    for (int i = 0; i < SIGPROCMASK_ARGUMENTS; i++) {
        emit_load(code, convention->arguments[i], arguments[i]);
    }
    emit_load(code, AX, convention->sigprocmask);
    emit_syscall(code);
}

/* Those that hold a syscall's number and arguments, and the two that the 64-bit instruction overwrites. */
static void emit_register_restoring(struct assembler *code, const struct user_regs_struct *values) {
    emit_load(code, AX, values->rax);
    emit_load(code, CX, values->rcx);
    emit_load(code, DX, values->rdx);
    emit_load(code, SI, values->rsi);
    emit_load(code, DI, values->rdi);
    if (code->abi == ABI_COMPAT) {
        emit_load(code, BX, values->rbx);
        emit_load(code, BP, values->rbp);
    } else {
        emit_load(code, R8, values->r8);
        emit_load(code, R9, values->r9);
        emit_load(code, R10, values->r10);
        emit_load(code, R11, values->r11);
    }
}

/* At most 165 bytes. */
struct stub build_stub(int tid, word address, const struct registers *saved, u64 mask) {
    struct user_regs_struct values = after_restart(tid, saved);
    struct stub stub = {.address = address};
    struct assembler code = {.stub = &stub, .abi = saved->abi};
    word mask_place = here(&code);
    emit(&code, mask, sizeof(u64));
    word target_place = here(&code);
    emit(&code, values.rip, sizeof(u64));

    emit_entries(&code);
    stub.way_back = here(&code);
    emit_mask_restoring(&code, mask_place);
    emit_register_restoring(&code, &values);
    emit_jump_through(&code, target_place);
    return stub;
}

struct registers aim_at(const struct registers *saved, word address) {
    struct registers registers = *saved;
    registers.values.rip = address;
    registers.values.orig_rax = -1; /* or the kernel might restart a syscall from there */
    return registers;
}

/* At a stop the registers still say how the syscall will be restarted, so the next two are never called. */
bool may_hide_restart(int tid, const struct registers *saved) {
    (void)tid;
    (void)saved;
    return false;
}

bool learn_restart(int tid, struct registers *saved) {
    (void)tid;
    (void)saved;
    return false;
}

bool cancel_syscall(int tid, const struct registers *saved, const struct stub *stub) {
    (void)tid;
    (void)saved;
    (void)stub;
    return false;
}

/* sigsuspend, ppoll and pselect wait under a mask of their own, which ptrace cannot put back. Without it, a signal
 * that they hold off would end them. */
bool must_reenter(int tid, const struct registers *saved) {
    return error_of_syscall(saved) == ERESTARTNOHAND && abi_of_syscall(tid, saved) == saved->abi;
}

struct registers aim_at_reentry(const struct registers *saved, const struct stub *stub) {
    struct registers registers = aim_at(saved, stub->reentry);
    load_syscall(&registers, KNOWN_CLOSE, (word[SYSCALL_ARGUMENTS]){-1});
    return registers;
}

void reenter_syscall(int tid, const struct registers *saved, const struct stub *stub) {
    (void)stub;
    struct registers registers = *saved;
    registers.values.rax = -ENOSYS; /* as at any syscall's entry */
    write_registers(tid, &registers);
}

/* A syscall keeps them all. */
struct vectors save_vectors(int tid) {
    (void)tid;
    return (struct vectors){0};
}

void restore_vectors(int tid, const struct vectors *vectors) {
    (void)tid;
    (void)vectors;
}
