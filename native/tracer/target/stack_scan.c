#include "tracer/target/stack_scan.h"

#include <stdlib.h>
#include <string.h>

#include "tracer/base/memory.h"
#include "tracer/target/frames.h"
#include "tracer/target/remote.h"

/* A handler on an alternate stack leads to the stack that it has interrupted, and that may lead on. */
enum { DEEPEST_HANDLER = 1 << 20, MOST_STACKS = 4 };

/* Returns the first stack pointer that was found to lie elsewhere; 0 if none does. */
static word scan_one_stack(int tid, enum abi abi, word bottom, size_t size, struct stack_visitor *visitor) {
    u32 width = word_size_of(abi);
    u8 *padded = allocate(size + 2UL * CONTEXT_REACH);
    u8 *stack = padded + CONTEXT_REACH;
    size_t readable = peek_some(tid, bottom, stack, size);
    word other_stack = 0;
    for (size_t offset = 0; offset + width <= readable; offset += width) {
        struct continuation found = {.saved_at = bottom + offset};
        memcpy(&found.program_counter, stack + offset, width);
        if (found.program_counter == 0) {
            continue;
        }
        if (visitor->visit_word != NULL) {
            visitor->visit_word(visitor, found.saved_at, found.program_counter);
        }
        if (!is_saved_program_counter(abi, stack + offset, &found.stack_pointer)) {
            continue;
        }
        visitor->visit_continuation(visitor, found);
        if (found.stack_pointer - bottom >= size && other_stack == 0) {
            other_stack = found.stack_pointer;
        }
    }
    free(padded);
    return other_stack;
}

void scan_stack(int tid, const struct registers *registers, const struct maps *maps, struct stack_visitor *visitor) {
    word bottom = stack_pointer(registers);
    visitor->visit_continuation(visitor, (struct continuation){program_counter(registers), bottom, 0});
    for (int stacks = 0; stacks < MOST_STACKS; stacks++) {
        const struct mapping *mapping = mapping_at(maps, bottom);
        if (mapping == NULL) {
            return;
        }
        bottom -= bottom % word_size_of(registers->abi);
        size_t size = mapping->end - bottom;
        if (size > DEEPEST_HANDLER) {
            size = DEEPEST_HANDLER;
        }
        bottom = scan_one_stack(tid, registers->abi, bottom, size, visitor);
    }
}
