/* stub.h on aarch64.
 *
 * Before a stop, the kernel has already set an interrupted syscall up to start again, and keeps the reason to itself.
 * So such a thread looks like one that is about to make the syscall, and only the kernel can interrupt it anew. */
#include "tracer/target/stub.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "common/memory.h"
#include "tracer/target/remote.h"

#define SYSCALL_INSTRUCTION 0xd4000001U

enum { INSTRUCTION_SIZE = 4, NUMBER_REGISTER = 8, BRANCH_TYPE_BITS = 3 << 10 };

struct stub_data {
    u64 arguments[SYSCALL_ARGUMENTS];
    u64 number;
    u64 target;
    u64 mask;
    i32 memfd;
};

/* No instruction changes the flags or touches the stack. The last jump needs a register, and takes x16, which any call
 * may overwrite. It is a `ret` because a `br` must land on a `bti`. */
__asm__(".pushsection .rodata\n"
        ".balign 8\n"
        "stub_opening:\n"
        "    svc #0\n"
        "    b 1f\n"
        "stub_holding:\n"
        "    svc #0\n"
        "    ldr w0, stub_data + 72\n" /* memfd */
        "1:  mov x8, #57\n"            /* close */
        "stub_plain:\n"
        "    svc #0\n"
        "2:  mov x0, #2\n"             /* SIG_SETMASK */
        "    adr x1, stub_data + 64\n" /* mask */
        "    mov x2, #0\n"
        "    mov x3, #8\n"
        "    mov x8, #135\n" /* rt_sigprocmask */
        "    svc #0\n"
        "    adr x16, stub_data\n"
        "    ldp x0, x1, [x16]\n"
        "    ldp x2, x3, [x16, #16]\n"
        "    ldp x4, x5, [x16, #32]\n"
        "    ldp x8, x16, [x16, #48]\n" /* number, target */
        "    ret x16\n"
        /* Unless the result is ENOSYS, this has become the program's syscall, which must not be made twice. */
        "stub_reentry:\n"
        "    svc #0\n"
        "    add x16, x0, #38\n"
        "    cbz x16, 2b\n"
        "    ldr x16, stub_data + 56\n" /* target */
        "    add x16, x16, #4\n"
        "    ret x16\n"
        "stub_data:\n"
        ".popsection\n");

#define IN_THIS_FILE extern __attribute__((visibility("hidden")))
IN_THIS_FILE const u8 stub_opening[], stub_holding[], stub_plain[], stub_reentry[], stub_data[];

static word offset_of_label(const u8 *label) {
    return (word)label - (word)stub_opening;
}

/* 176 bytes. */
struct stub build_stub(int tid, word address, const struct registers *saved, u64 mask) {
    (void)tid;
    struct stub stub = {
        .address = address,
        .opening = address,
        .holding = address + offset_of_label(stub_holding),
        .plain = address + offset_of_label(stub_plain),
        .reentry = address + offset_of_label(stub_reentry),
        .way_back = address + offset_of_label(stub_plain) + INSTRUCTION_SIZE,
        .memfd_place = address + offset_of_label(stub_data) + offsetof(struct stub_data, memfd),
    };
    struct stub_data data = {
        .number = saved->values.regs[NUMBER_REGISTER],
        .target = saved->values.pc,
        .mask = mask,
        .memfd = -1,
    };
    memcpy(data.arguments, saved->values.regs, sizeof data.arguments);
    memcpy(stub.bytes, stub_opening, offset_of_label(stub_data));
    memcpy(stub.bytes + offset_of_label(stub_data), &data, sizeof data);
    return stub;
}

struct registers aim_at(const struct registers *saved, word address) {
    struct registers registers = *saved;
    registers.values.pc = address;
    /* Just after an indirect branch, anything but a `bti` would fault. */
    registers.values.pstate &= ~(u64)BRANCH_TYPE_BITS;
    return registers;
}

static bool is_before_syscall(int tid, const struct registers *saved) {
    return (u32)peek_integer(tid, saved->values.pc, INSTRUCTION_SIZE) == SYSCALL_INSTRUCTION;
}

static int interrupted_syscall(const struct registers *saved) {
    return (int)saved->values.regs[NUMBER_REGISTER];
}

/* At a syscall's entry. By then the kernel no longer looks at x8. */
static bool replace_syscall(int tid, int number) {
    struct iovec place = {.iov_base = &number, .iov_len = sizeof number};
    return ptrace(PTRACE_SETREGSET, tid, NT_ARM_SYSTEM_CALL, &place) == 0;
}

/* These go on by restart_syscall, which knows how much of their time is left. */
bool may_hide_restart(int tid, const struct registers *saved) {
    int number = interrupted_syscall(saved);
    return (number == SYS_nanosleep || number == SYS_clock_nanosleep || number == SYS_futex) &&
           is_before_syscall(tid, saved);
}

/* Only x8 is taken: at a syscall stop, x7 is not the program's. */
bool learn_restart(int tid, struct registers *saved) {
    struct registers at_entry;
    if (!read_registers(tid, &at_entry)) {
        return false;
    }
    saved->values.regs[NUMBER_REGISTER] = at_entry.values.regs[NUMBER_REGISTER];
    return true;
}

/* It becomes close(-1), since a filter may know no way to skip one. If we are killed between the two steps, the
 * program's syscall refuses that argument, or is restart_syscall, which can be made twice. */
bool cancel_syscall(int tid, const struct registers *saved, const struct stub *stub) {
    struct registers registers = aim_at(saved, stub->way_back);
    registers.values.regs[0] = -1;
    return write_registers(tid, &registers) && replace_syscall(tid, SYS_close);
}

/* Or a signal that came meanwhile would run its handler first, and the syscall would sleep on without EINTR.
 * The exceptions never give EINTR, and would change the threads or the mappings while the tracer is not looking. */
bool must_reenter(int tid, const struct registers *saved) {
    static const int exceptions[] = {
        SYS_clone, SYS_clone3, SYS_execve, SYS_execveat, SYS_exit,    SYS_exit_group, SYS_rt_sigreturn,
        SYS_mmap,  SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_shmat,      SYS_prctl,
    };
    for (size_t i = 0; i < LENGTH_OF(exceptions); i++) {
        if (interrupted_syscall(saved) == exceptions[i]) {
            return false;
        }
    }
    return is_before_syscall(tid, saved);
}

/* The arguments are the program's already, as the kernel notes x0 at the entry for a restart. */
struct registers aim_at_reentry(const struct registers *saved, const struct stub *stub) {
    struct registers registers = aim_at(saved, stub->reentry);
    registers.values.regs[NUMBER_REGISTER] = SYS_nfsservctl; /* always ENOSYS */
    return registers;
}

/* The number and the registers cannot be changed at once. After each of these steps the thread could be left alone. */
void reenter_syscall(int tid, const struct registers *saved, const struct stub *stub) {
    struct registers in_stub = aim_at(saved, stub->reentry + INSTRUCTION_SIZE);
    struct registers in_program = aim_at(saved, saved->values.pc + INSTRUCTION_SIZE);
    write_registers(tid, &in_stub);
    replace_syscall(tid, interrupted_syscall(saved));
    write_registers(tid, &in_program);
}

/* A syscall cuts the SVE registers down to 128 bits, and ends SME's streaming mode. It keeps SME's matrix. */
enum { SVE_REGISTERS = 0x405, STREAMING_SVE_REGISTERS = 0x40b, HAS_WHOLE_VECTORS = 1 };

/* The kernel's struct user_sve_header. */
struct vectors_header {
    u32 size;
    u32 largest_size;
    u16 length;
    u16 largest_length;
    u16 flags;
    u16 unused;
};

static struct vectors read_vectors(int tid, int kind) {
    struct vectors_header header = {0};
    struct iovec place = {.iov_base = &header, .iov_len = sizeof header};
    if (ptrace(PTRACE_GETREGSET, tid, kind, &place) != 0 || !(header.flags & HAS_WHOLE_VECTORS) ||
        header.size <= sizeof header) {
        return (struct vectors){0};
    }
    place = (struct iovec){.iov_base = allocate(header.size), .iov_len = header.size};
    if (ptrace(PTRACE_GETREGSET, tid, kind, &place) != 0) {
        free(place.iov_base);
        return (struct vectors){0};
    }
    return (struct vectors){.kind = kind, .data = place.iov_base, .size = place.iov_len};
}

struct vectors save_vectors(int tid) {
    struct vectors vectors = read_vectors(tid, STREAMING_SVE_REGISTERS);
    if (vectors.data == NULL) {
        vectors = read_vectors(tid, SVE_REGISTERS);
    }
    return vectors;
}

void restore_vectors(int tid, const struct vectors *vectors) {
    struct iovec place = {.iov_base = vectors->data, .iov_len = vectors->size};
    if (vectors->data != NULL) {
        ptrace(PTRACE_SETREGSET, tid, vectors->kind, &place);
    }
}
