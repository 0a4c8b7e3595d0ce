/* A stopped task's registers, and all else that differs between architectures. x86_64.c or aarch64.c defines it. */
#ifndef TARGET_REGISTERS_H
#define TARGET_REGISTERS_H

#include <sys/user.h>

#include "tracer/syscalls/table.h"

struct registers {
    struct user_regs_struct values;
    enum abi abi;
    bool is_understood; /* not so for 32-bit arm, whose `values` mean nothing here */
};

bool read_registers(int tid, struct registers *registers);
bool write_registers(int tid, const struct registers *registers);

word program_counter(const struct registers *registers);
void set_program_counter(struct registers *registers, word address);
word stack_pointer(const struct registers *registers);

/* As the hook's thread_pointer() will see it. */
word thread_pointer_of(int tid, const struct registers *registers);

/* For a task that is stopped inside a syscall. */
bool is_in_syscall(const struct registers *registers, enum known_syscall which);
word first_syscall_argument(const struct registers *registers);

/* What the registers show at a syscall or seccomp stop, for a kernel that cannot be asked. */
struct syscall_in_registers {
    long number;
    word arguments[SYSCALL_ARGUMENTS];
    bool may_be_entry; /* an exit with ENOSYS looks the same */
};

/* False if this architecture's registers do not tell an entry from an exit. */
bool find_syscall(const struct registers *registers, struct syscall_in_registers *syscall);

/* Make the next syscall instruction do this. */
void load_syscall(struct registers *registers, enum known_syscall which, const word arguments[SYSCALL_ARGUMENTS]);
word syscall_result_register(const struct registers *registers);

void set_syscall_result(struct registers *registers, i64 result);

/* The ABI is the syscall's, since 64-bit code can make 32-bit syscalls. */
void set_syscall_argument(struct registers *registers, enum abi abi, int index, word value);

/* At a seccomp stop: write the registers, and have the kernel make the syscall of that number in this one's place. */
void redirect_syscall(int tid, struct registers registers, int number);

/* At a seccomp stop: the syscall is not made, and gives this result. */
void skip_syscall(int tid, i64 result);

/* Whether the hook can read the thread pointer of 64-bit code with an instruction. */
bool has_fsgsbase(void);

static inline u32 word_size_of(enum abi abi) {
    if (abi == ABI_COMPAT) {
        return sizeof(u32);
    }
    return sizeof(u64);
}

/* A 32-bit result is signed only if it is an error: an address can have its top bit set. */
static inline i64 widen_result(enum abi abi, u64 result) {
    if (abi != ABI_COMPAT) {
        return (i64)result;
    }
    if (is_error((i32)result)) {
        return (i32)result;
    }
    return (u32)result;
}

#endif
