/* See machine.h. */
#ifndef HOOK_X86_64_H
#define HOOK_X86_64_H

#include "hook/settings.h"

struct saved {
    word r11, r10, r9, r8, rcx, rdx, rsi, rdi, rax, rbp;
    word thunk;
    word function;
    word above[]; /* the stack as the vDSO had it */
};

static inline u32 function_of(const struct saved *saved) {
    return (u32)saved->function;
}

static inline word argument_of(const struct saved *saved, u32 index) {
    const word arguments[MOST_ARGUMENTS] = {saved->rdi, saved->rsi, saved->rdx, saved->rcx, saved->r8};
    return arguments[index];
}

static inline word return_address_of(const struct saved *saved) {
    return saved->above[0];
}

static inline word caller_stack_of(const struct saved *saved) {
    return (word)&saved->above[1];
}

static inline word frame_pointer_of(const struct saved *saved) {
    return saved->rbp;
}

static inline u32 syscall_number_of(const struct saved *saved) {
    return (u32)saved->rax;
}

static inline word syscall_argument_of(const struct saved *saved, u32 index) {
    return argument_of(saved, index);
}

static inline void set_result(struct saved *saved, long result) {
    saved->rax = result;
}

static inline word thread_pointer(void) {
    word base = 0;
    if (in_mode(MODE_FSGSBASE)) {
        __asm__ volatile("rdfsbase %0" : "=r"(base));
    }
    return base;
}

static inline void increment(u64 *count, bool is_shared) {
    if (is_shared) {
        __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
    } else {
        __asm__ volatile("incq %0" : "+m"(*count));
    }
}

static inline word without_signature(word address) {
    return address;
}

static inline void relax(void) {
    __asm__ volatile("pause");
}

#endif
