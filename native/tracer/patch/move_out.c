#include "tracer/patch/move_out.h"

#include <stdlib.h>
#include <string.h>

#include "tracer/base/memory.h"
#include "tracer/target/registers.h"
#include "tracer/target/remote.h"

/* A signal's frame is looked for this far above the stack pointer. */
enum { DEEPEST_HANDLER = 1 << 20 };

/* 0 if no patch covers the instruction. */
static word address_of_copy(const struct plan *plan, const struct placement *placement, word address) {
    word offset = address - placement->vdso;
    if (offset >= placement->vdso_size) {
        return 0;
    }
    for (u32 i = 0; i < plan->header.move_count; i++) {
        if (plan->moves[i].vdso_offset == offset) {
            return placement->code + plan->moves[i].code_offset;
        }
    }
    return 0;
}

static void move_saved_addresses(int tid, const struct plan *plan, const struct placement *placement, word bottom,
                                 size_t size, size_t width) {
    u8 *stack = allocate(size);
    if (peek(tid, bottom, stack, size)) {
        for (size_t offset = 0; offset + width <= size; offset += width) {
            word value = 0;
            memcpy(&value, stack + offset, width);
            word copy = address_of_copy(plan, placement, value);
            if (copy != 0) {
                poke(tid, bottom + offset, &copy, width);
            }
        }
    }
    free(stack);
}

void move_out_of_patches(int tid, const struct plan *plan, const struct placement *placement, const struct maps *maps) {
    struct registers registers;
    if (plan->header.move_count == 0 || !read_registers(tid, &registers)) {
        return;
    }
    word copy = address_of_copy(plan, placement, program_counter(&registers));
    if (copy != 0) {
        set_program_counter(&registers, copy);
        write_registers(tid, &registers);
    }
    size_t width = word_size_of(registers.abi);
    word bottom = stack_pointer(&registers) / width * width;
    const struct mapping *stack = mapping_at(maps, bottom);
    if (stack == NULL) {
        return;
    }
    size_t size = stack->end - bottom;
    if (size > DEEPEST_HANDLER) {
        size = DEEPEST_HANDLER;
    }
    move_saved_addresses(tid, plan, placement, bottom, size, width);
}
