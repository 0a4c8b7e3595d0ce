#include "tracer/patch/hide.h"

#include <elf.h>

#include "tracer/target/registers.h"
#include "tracer/target/remote.h"

/* The address after the NULL that ends a list of pointers; 0 if it cannot be read. */
static word skip_list(int tid, word address, u32 width) {
    word pointer = 0;
    while (peek(tid, address, &pointer, width)) {
        address += width;
        if (pointer == 0) {
            return address;
        }
    }
    return 0;
}

/* The new stack holds argc, the arguments, the environment, and then the auxiliary vector, in which
 * AT_SYSINFO_EHDR becomes AT_IGNORE. */
bool hide_vdso(int tid) {
    struct registers registers;
    if (!read_registers(tid, &registers) || !registers.is_understood) {
        return false;
    }
    u32 width = word_size_of(registers.abi);
    word environment = skip_list(tid, stack_pointer(&registers) + width, width);
    word entry = skip_list(tid, environment, width);
    word type = 0;
    while (peek(tid, entry, &type, width)) {
        if (type == AT_NULL) {
            return true;
        }
        const word ignore = AT_IGNORE;
        if (type == AT_SYSINFO_EHDR && !poke(tid, entry, &ignore, width)) {
            return false;
        }
        entry += 2UL * width;
    }
    return false;
}
