/* The hook's way of reading CPython: see protocol/cpython_walk.h. It uses what the tracer has found out, and leaves the
 * walk to the tracer where that is not enough. */
#ifndef HOOK_CPYTHON_H
#define HOOK_CPYTHON_H

#include "hook/inside_walk.h"
#include "protocol/code_digest.h"
#include "protocol/cpython_walk.h"

ALWAYS_INLINE const struct interpreter *readable_interpreter(struct walk *walk, u32 number) {
    if (sizeof(word) != sizeof(u64)) {
        return NULL;
    }
    const struct interpreter *interpreter = &walk->arena->rule_table.interpreters[number % INTERPRETER_ROOM];
    u32 state = LOAD(interpreter->state);
    /* A signal may have come while the interpreter was changing its frames. */
    if (RARELY(walk->flags_seen & STEP_IS_SIGNAL_FRAME)) {
        walk->is_cut_short = true;
        return NULL;
    }
    if (RARELY(state == INTERPRETER_STATE_UNKNOWN)) {
        miss_answer(walk);
        return NULL;
    }
    /* Once the tracer has gone, nobody would catch a fault. */
    if (RARELY(state != INTERPRETER_STATE_READABLE || interpreter->number != number || has_tracer_gone(walk->arena))) {
        return NULL;
    }
    inside_of(walk)->interpreter = number;
    return interpreter;
}

ALWAYS_INLINE word libc_thread_pointer(struct walk *walk) {
    (void)walk;
    return thread_pointer_under_libc();
}

ALWAYS_INLINE bool may_follow(struct walk *walk, word pointer) {
    return has_been_readable(walk, page_of(pointer));
}

ALWAYS_INLINE u64 read_live_word(struct walk *walk, word address) {
    (void)walk;
    return *(const u64 *)address;
}

ALWAYS_INLINE const struct step *step_for_code(struct walk *walk, u32 interpreter, const struct code_place *place) {
    word digest = digest_of_code(interpreter, place);
    const struct rule *rule = answered_rule(walk->arena, RULE_TOPIC_CODE, digest, (u32)place->instruction);
    if (RARELY(rule == NULL)) {
        if (has_room_for_rule(walk->arena)) {
            miss_answer(walk);
        }
        return NULL;
    }
    return &rule->step;
}

#endif
