/* The program's memory that surely lasts as long as its call, and so may be read. */
#ifndef HOOK_STACK_H
#define HOOK_STACK_H

#include "hook/machine.h"

/* The page that the call has just pushed to is safe, and so is all above it of the thread's own stack. */
static inline word safe_stack_start(const struct hook_frame *frame) {
    return page_of(caller_stack_of(frame) - sizeof(word));
}

ALWAYS_INLINE word safe_stack_size(const struct hook_frame *frame, const struct slot *slot) {
    word start = safe_stack_start(frame);
    /* 32-bit code may read it in halves, but while the thread runs only the lower one changes. */
    u64 own_stack = *(const volatile u64 *)&slot->own_stack;
    if (own_stack_bottom(own_stack) <= start && start + SMALLEST_PAGE < own_stack_top(own_stack)) {
        return own_stack_top(own_stack) - start;
    }
    return SMALLEST_PAGE;
}

/* The distance from the anchor, which is safe too, to the last word of a safe part of that size. */
static inline word safe_reach(const struct hook_frame *frame, word safe_size) {
    return safe_stack_start(frame) + safe_size - sizeof(word) - (word)anchor_of(frame);
}

/* Only for memory that cannot have gone: code that is about to run, and the loader's own data. */
ALWAYS_INLINE u32 lasting_u32_at(word address) {
    typedef u32 unaligned_u32 __attribute__((aligned(1)));
    return *(const volatile unaligned_u32 *)address;
}

#endif
