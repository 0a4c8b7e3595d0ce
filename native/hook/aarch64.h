/* See machine.h. */
#ifndef HOOK_AARCH64_H
#define HOOK_AARCH64_H

#include "hook/settings.h"

enum { SYSCALL_NUMBER_REGISTER = 8, FUNCTION_REGISTER = 16, SAVED_REGISTERS = 19, ADDRESS_BITS = 48 };

struct saved {
    word frame_pointer;
    word thunk;
    word x[SAVED_REGISTERS];
    word flags;
    word callers_x16;
    word link;
    word above[]; /* the stack as the vDSO had it */
};

static inline u32 function_of(const struct saved *saved) {
    return (u32)saved->x[FUNCTION_REGISTER];
}

static inline word argument_of(const struct saved *saved, u32 index) {
    return saved->x[index];
}

static inline word return_address_of(const struct saved *saved) {
    return saved->link;
}

static inline word caller_stack_of(const struct saved *saved) {
    return (word)saved->above;
}

static inline word frame_pointer_of(const struct saved *saved) {
    return saved->frame_pointer;
}

static inline u32 syscall_number_of(const struct saved *saved) {
    return (u32)saved->x[SYSCALL_NUMBER_REGISTER];
}

static inline word syscall_argument_of(const struct saved *saved, u32 index) {
    return saved->x[index];
}

static inline void set_result(struct saved *saved, long result) {
    saved->x[0] = result;
}

static inline word thread_pointer(void) {
    return (word)__builtin_thread_pointer();
}

/* A load and a store could be split by a signal, so even a thread's own counter takes the atomic. */
static inline void increment(u64 *count, bool is_shared) {
    (void)is_shared;
    __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
}

static inline word without_signature(word address) {
    return address & ((1UL << ADDRESS_BITS) - 1);
}

static inline void relax(void) {
    __asm__ volatile("yield");
}

#endif
