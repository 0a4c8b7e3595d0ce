/* The syscalls that the tracer makes in a task, or that a feature looks for, with their numbers in each ABI. */
#ifndef SYSCALLS_TABLE_H
#define SYSCALLS_TABLE_H

#include "protocol/record.h"

enum { SYSCALL_ARGUMENTS = 6 };

enum known_syscall {
    KNOWN_NONE,
    KNOWN_CLONE,
    KNOWN_CLONE3,
    KNOWN_CLOSE,
    KNOWN_CLOSE_RANGE,
    KNOWN_EXECVE,
    KNOWN_EXECVEAT,
    KNOWN_IO_URING_ENTER,
    KNOWN_IO_URING_REGISTER,
    KNOWN_IO_URING_SETUP,
    KNOWN_MEMFD_CREATE,
    KNOWN_MMAP, /* mmap2 on a 32-bit ABI, whose plain mmap is an older call that takes its arguments from memory */
    KNOWN_MREMAP,
    KNOWN_MUNMAP,
    KNOWN_PRCTL,
    KNOWN_SECCOMP,
    KNOWN_SYSCALL_COUNT,
};

u32 number_of_syscall(enum known_syscall which, enum abi abi);

/* KNOWN_NONE if the table does not have that number. */
enum known_syscall syscall_with_number(long number, enum abi abi);

static inline bool is_exec(enum known_syscall which) {
    return which == KNOWN_EXECVE || which == KNOWN_EXECVEAT;
}

/* The unit of KNOWN_MMAP's offset, in bytes. */
static inline word mmap_offset_unit(enum abi abi) {
    if (abi == ABI_COMPAT) {
        return SMALLEST_PAGE;
    }
    return 1;
}

#endif
