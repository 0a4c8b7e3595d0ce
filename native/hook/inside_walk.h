/* The hook's way of walking a stack: what it may read. See protocol/walk.h. */
#ifndef HOOK_INSIDE_WALK_H
#define HOOK_INSIDE_WALK_H

#include "hook/patience.h"
#include "hook/stack.h"
#include "hook/walk_start.h"

struct walk_inside {
    struct walk walk;
    struct hook_frame *frame;
    word safe_start; /* memory that lasts as long as this call */
    word safe_size;
    bool needs_tracer;
};

static __attribute__((noinline)) bool await_answer(struct walk *walk, struct rule *rule) {
    return wait_for_rule(((struct walk_inside *)walk)->frame, rule);
}

ALWAYS_INLINE bool has_been_readable(struct walk *walk, word page) {
    struct rule *rule = rule_for(walk->arena, RULE_TOPIC_PAGE, page, 0, walk->tid);
    if (rule == NULL || (LOAD(rule->state) != RULE_STATE_ANSWERED && !await_answer(walk, rule))) {
        return false;
    }
    return rule->page_is_readable;
}

/* Out of line, as it is rare. */
static __attribute__((noinline)) bool stack_has_been_readable(struct walk *walk, word address) {
    return has_been_readable(walk, page_of(address));
}

static inline void leave_to_tracer(struct walk *walk) {
    ((struct walk_inside *)walk)->needs_tracer = true;
}

/* Beyond the thread's own stack, a word is read only if the frame is vouched for. As rules can be wrong, the tracer
 * must have read its page too. */
ALWAYS_INLINE bool read_stack_word(struct walk *walk, word address, bool is_vouched_for, word *value) {
    struct walk_inside *inside = (struct walk_inside *)walk;
    if (address % sizeof(word) != 0) {
        return false;
    }
    if (address - inside->safe_start >= inside->safe_size &&
        !(is_vouched_for && stack_has_been_readable(walk, address))) {
        leave_to_tracer(walk);
        return false;
    }
    *value = *(const word *)address;
    return true;
}

ALWAYS_INLINE u32 read_lasting_u32(struct walk *walk, word address) {
    (void)walk;
    return lasting_u32_at(address);
}

ALWAYS_INLINE word without_signature(const struct walk *walk, word address) {
    (void)walk;
    return strip_signature(address);
}

#endif
