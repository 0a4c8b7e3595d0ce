/* Answer the questions that a walk raises, with Python's help where that is needed. Owns the answers to the rules. */
#ifndef COLLECT_QUESTIONS_H
#define COLLECT_QUESTIONS_H

#include "tracer/collect/region.h"

/* Whose rules are answered, and through which thread its memory is read. */
struct inquiry {
    struct context *context;
    struct region *region;
    int tid;
};

/* False if the thread has ended or has execed. The question is then left for another thread to ask. */
bool answer_rule(const struct inquiry *inquiry, struct rule *rule);

/* The texts of `place` are in our own memory. NULL if there is no room. */
const struct step *answer_for_code(const struct inquiry *inquiry, u32 interpreter, u64 digest,
                                   const struct code_place *place);

/* So that the hook may read the page of this address, if it is readable now. */
void answer_for_page(const struct inquiry *inquiry, word address);

/* So that the hook may read a thread's own stack down to this address. A guard page ends the stack. */
void extend_own_stack(struct slot *slot, int tid, word address);

#endif
