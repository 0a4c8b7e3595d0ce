/* Answer the questions that a walk raises, with Python's help where that is needed. Owns the answers to the rules. */
#ifndef COLLECT_QUESTIONS_H
#define COLLECT_QUESTIONS_H

#include "tracer/collect/region.h"

/* How far the rule server has got with an arena. */
struct question_cursor {
    u32 answered;       /* every rule up to this one */
    u32 questions_seen; /* the arena's count, when it last looked */
    u32 requests_done;  /* the arena's count of requests, at the start of the last round that it has finished */
};

/* Whose rules are answered, and through which thread its memory is read. */
struct inquiry {
    struct context *context;
    struct region *region;
    int tid;
    struct question_cursor *cursor; /* only the rule server has one */
};

/* False if the thread has ended or has execed. The question is then left for another thread to ask. */
bool answer_rule(const struct inquiry *inquiry, struct rule *rule);

bool has_new_questions(const struct region *region, const struct question_cursor *cursor);

/* Then a count's requests are settled with the rules at hand. A short stack is better than a call without a caller. */
bool is_falling_behind(const struct inquiry *inquiry);

/* Answer all that have been asked, oldest first, each through the thread that has asked it. */
void answer_new_questions(const struct inquiry *inquiry);

/* For an id from the arena, which is 0 where the hook could not tell. */
int thread_to_look_at(const struct region *region, u32 tid);

/* The texts of `place` are in our own memory. NULL if there is no room. */
const struct step *answer_for_code(const struct inquiry *inquiry, u32 interpreter, u64 digest,
                                   const struct code_place *place);

/* So that the hook may read the page of this address, if it is readable now. */
void answer_for_page(const struct inquiry *inquiry, word address);

/* So that the hook may read a thread's own stack down to this address. A guard page ends the stack. */
void extend_own_stack(struct slot *slot, int tid, word address);

#endif
