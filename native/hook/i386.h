/* See machine.h. */
#ifndef HOOK_I386_H
#define HOOK_I386_H

#include "hook/settings.h"

struct saved {
    word ebx, ecx, edx, eax, ebp;
    word thunk;
    word function;
    word above[]; /* the stack as the vDSO had it */
};

static inline u32 function_of(const struct saved *saved) {
    return saved->function;
}

static inline word argument_of(const struct saved *saved, u32 index) {
    return saved->above[1 + index];
}

static inline word return_address_of(const struct saved *saved) {
    return saved->above[0];
}

static inline word caller_stack_of(const struct saved *saved) {
    return (word)&saved->above[1];
}

static inline word frame_pointer_of(const struct saved *saved) {
    return saved->ebp;
}

static inline u32 syscall_number_of(const struct saved *saved) {
    return saved->eax;
}

static inline word syscall_argument_of(const struct saved *saved, u32 index) {
    if (index == 0) {
        return saved->ebx;
    }
    return saved->ecx;
}

static inline void set_result(struct saved *saved, long result) {
    saved->eax = result;
}

/* Only a selector for one of the kernel's three TLS entries is followed. */
static inline word thread_pointer(void) {
    enum { FIRST_TLS_SELECTOR = 0x63, LAST_TLS_SELECTOR = 0x73, IS_IN_LDT = 4 };
    u16 selector = 0;
    word self = 0;
    __asm__ volatile("mov %%gs, %0" : "=r"(selector));
    if (selector >= FIRST_TLS_SELECTOR && selector <= LAST_TLS_SELECTOR && !(selector & IS_IN_LDT)) {
        __asm__ volatile("mov %%gs:0, %0" : "=r"(self));
    }
    return self;
}

/* Additions commute, so a signal or a thread between the halves does no harm. */
static inline void increment(u64 *count, bool is_shared) {
    u32 *halves = (u32 *)count;
    if (is_shared) {
        if (__atomic_add_fetch(&halves[0], 1, __ATOMIC_RELAXED) == 0) {
            __atomic_add_fetch(&halves[1], 1, __ATOMIC_RELAXED);
        }
    } else {
        __asm__ volatile("addl $1, %0; adcl $0, %1" : "+m"(halves[0]), "+m"(halves[1]));
    }
}

static inline word without_signature(word address) {
    return address;
}

static inline void relax(void) {
    __asm__ volatile("pause");
}

#endif
