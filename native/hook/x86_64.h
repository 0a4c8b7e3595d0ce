/* See machine.h. */
#ifndef HOOK_X86_64_H
#define HOOK_X86_64_H

#include "hook/x86.h"

static inline word argument_of(const struct hook_frame *frame, u32 index) {
    static const u8 registers[MOST_ARGUMENTS] = {DI, SI, DX, CX, R8};
    if (registers[index] == CX) {
        return anchor_of(frame)->spilled[SPILLED_SCRATCH];
    }
    return frame->registers[registers[index]];
}

static inline word first_syscall_argument_of(const struct hook_frame *frame) {
    return frame->registers[DI];
}

static inline word thread_pointer(void) {
    word base = 0;
    if (in_mode(MODE_FSGSBASE)) {
        __asm__ volatile("rdfsbase %0" : "=r"(base));
    }
    return base;
}

/* By the ABI, it points at itself. */
static inline word thread_pointer_under_libc(void) {
    word base = 0;
    __asm__ volatile("mov %%fs:0, %0" : "=r"(base));
    return base;
}

static inline long make_syscall(word number, word first, word second, word third) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
    return (long)number;
}

static inline u64 whole_seconds(u64 nanoseconds) {
    return nanoseconds / SECOND;
}

#endif
