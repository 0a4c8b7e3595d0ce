/* The names of functions, clocks, errors, opcodes and syscalls, as Python has sent them. They never change after. */
#ifndef BASE_NAMES_H
#define BASE_NAMES_H

#include "protocol/messages.h"

enum { NAME_TABLE_COUNT = NAME_TABLE_COMPAT_SYSCALL + 1 };

struct names {
    const struct name *tables[NAME_TABLE_COUNT][NAMES_PER_TABLE];
};

/* `list` must outlive `names`. */
void names_add(struct names *names, const struct name *list, size_t count);

/* NULL if the number has no name. */
const struct name *name_of(const struct names *names, enum name_table table, u64 number);

static inline enum name_table syscall_table_of(u32 abi) {
    if (abi == ABI_COMPAT) {
        return NAME_TABLE_COMPAT_SYSCALL;
    }
    return NAME_TABLE_NATIVE_SYSCALL;
}

#endif
