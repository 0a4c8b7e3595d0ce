/* Look through a stopped thread's stack for the places where it will go on: its own program counter, and those in the
 * frames of signal handlers that have not returned. */
#ifndef TARGET_STACK_SCAN_H
#define TARGET_STACK_SCAN_H

#include "tracer/target/maps.h"
#include "tracer/target/registers.h"

struct continuation {
    word program_counter;
    word stack_pointer;
    word saved_at; /* the address of that program counter in a signal's frame; 0 for the thread's registers */
};

struct stack_visitor {
    /* A frame that is found may be a leftover in a variable that has not been written yet. */
    void (*visit_continuation)(struct stack_visitor *visitor, struct continuation continuation);
    /* May be NULL. */
    void (*visit_word)(struct stack_visitor *visitor, word address, word value);
};

void scan_stack(int tid, const struct registers *registers, const struct maps *maps, struct stack_visitor *visitor);

#endif
