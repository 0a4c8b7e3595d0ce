/* The hook's way of walking a stack: what it may read. See protocol/walk.h. */
#ifndef HOOK_INSIDE_WALK_H
#define HOOK_INSIDE_WALK_H

#include "hook/stack.h"
#include "hook/walk_start.h"

struct walk_inside {
    struct walk walk;
    struct hook_frame *frame;
    word safe_start; /* memory that lasts as long as this call */
    word safe_size;
    u32 interpreter; /* that the walk has met, and whose frames are safe to read; else 0 */
    bool is_early;   /* it was cut short for want of an answer from the tracer */
};

static inline struct walk_inside *inside_of(struct walk *walk) {
    return (struct walk_inside *)walk;
}

ALWAYS_INLINE void begin_walk(struct walk_inside *inside, struct hook_frame *frame, u32 own_slot) {
    const struct slot *slot = &the_arena()->slots[own_slot];
    inside->frame = frame;
    inside->interpreter = 0;
    inside->is_early = false;
    inside->safe_start = safe_stack_start(frame);
    inside->safe_size = safe_stack_size(frame, slot);
    start_at_call(&inside->walk, frame, slot);
}

static inline void miss_answer(struct walk *walk) {
    walk->is_cut_short = true;
    inside_of(walk)->is_early = true;
}

/* The question has been asked, so a later call will find the answer. */
ALWAYS_INLINE bool await_answer(struct walk *walk, struct rule *rule) {
    (void)rule;
    miss_answer(walk);
    return false;
}

ALWAYS_INLINE bool has_been_readable(struct walk *walk, word page) {
    struct rule *rule = rule_for(walk->arena, RULE_TOPIC_PAGE, page, 0, walk->tid);
    if (rule == NULL || (LOAD(rule->state) != RULE_STATE_ANSWERED && !await_answer(walk, rule))) {
        return false;
    }
    return rule->page_is_readable;
}

/* Out of line, as it is rare. */
static __attribute__((noinline, unused)) bool stack_has_been_readable(struct walk *walk, word address) {
    return has_been_readable(walk, page_of(address));
}

/* Beyond the thread's own stack, a word is read only if the frame is vouched for. As rules can be wrong, the tracer
 * must have read its page too. */
ALWAYS_INLINE bool read_stack_word(struct walk *walk, word address, bool is_vouched_for, word *value) {
    const struct walk_inside *inside = inside_of(walk);
    if (address % sizeof(word) != 0) {
        return false;
    }
    if (address - inside->safe_start >= inside->safe_size &&
        !(is_vouched_for && stack_has_been_readable(walk, address))) {
        walk->is_cut_short = true;
        return false;
    }
    *value = *(const word *)address;
    return true;
}

ALWAYS_INLINE u32 read_lasting_u32(struct walk *walk, word address) {
    (void)walk;
    return lasting_u32_at(address);
}

ALWAYS_INLINE u32 read_loader_count(struct walk *walk, word address) {
    return read_lasting_u32(walk, address);
}

ALWAYS_INLINE word without_signature(const struct walk *walk, word address) {
    (void)walk;
    return strip_signature(address);
}

#endif
