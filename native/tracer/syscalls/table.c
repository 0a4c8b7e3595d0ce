#include "tracer/syscalls/table.h"

enum { X86_64, I386, AARCH64, ARM, COLUMN_COUNT };

static const u16 numbers[KNOWN_SYSCALL_COUNT][COLUMN_COUNT] = {
    [KNOWN_CLONE] = {56, 120, 220, 120},
    [KNOWN_CLONE3] = {435, 435, 435, 435},
    [KNOWN_CLOSE] = {3, 6, 57, 6},
    [KNOWN_CLOSE_RANGE] = {436, 436, 436, 436},
    [KNOWN_EXECVE] = {59, 11, 221, 11},
    [KNOWN_EXECVEAT] = {322, 358, 281, 387},
    [KNOWN_IO_URING_ENTER] = {426, 426, 426, 426},
    [KNOWN_IO_URING_REGISTER] = {427, 427, 427, 427},
    [KNOWN_IO_URING_SETUP] = {425, 425, 425, 425},
    [KNOWN_MEMFD_CREATE] = {319, 356, 279, 385},
    [KNOWN_MMAP] = {9, 192, 222, 192},
    [KNOWN_MREMAP] = {25, 163, 216, 163},
    [KNOWN_MUNMAP] = {11, 91, 215, 91},
    [KNOWN_PRCTL] = {157, 172, 167, 172},
    [KNOWN_SECCOMP] = {317, 354, 277, 383},
};

#ifdef __aarch64__
static const u8 columns[ABI_COUNT] = {[ABI_NATIVE] = AARCH64, [ABI_COMPAT] = ARM};
#else
static const u8 columns[ABI_COUNT] = {[ABI_NATIVE] = X86_64, [ABI_COMPAT] = I386};
#endif

u32 number_of_syscall(enum known_syscall which, enum abi abi) {
    return numbers[which][columns[abi]];
}

enum known_syscall syscall_with_number(long number, enum abi abi) {
    for (enum known_syscall which = KNOWN_NONE + 1; which < KNOWN_SYSCALL_COUNT; which++) {
        if (number == number_of_syscall(which, abi)) {
            return which;
        }
    }
    return KNOWN_NONE;
}
