/* See machine.h. */
#ifndef HOOK_I386_H
#define HOOK_I386_H

#include "hook/x86.h"

static inline word argument_of(const struct hook_frame *frame, u32 index) {
    return pushed_above(frame)->callers_stack[index];
}

static inline word first_syscall_argument_of(const struct hook_frame *frame) {
    return (word)frame->registers[BX];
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

/* Only a 64-bit interpreter is read, so nothing needs it. */
static inline word thread_pointer_under_libc(void) {
    return 0;
}

static inline long make_syscall(word number, word first, word second, word third) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(third) : "memory");
    return (long)number;
}

/* A division of 64 bits would need the compiler's library, so this is a long division in two steps. */
static inline u64 whole_seconds(u64 nanoseconds) {
    enum { HALF = 32 };
    u32 upper = (u32)(nanoseconds >> HALF);
    u32 rest = upper % (u32)SECOND;
    u32 lower = (u32)nanoseconds;
    __asm__("divl %2" : "+a"(lower), "+d"(rest) : "r"((u32)SECOND) : "cc");
    return (u64)(upper / (u32)SECOND) << HALF | lower;
}

#endif
