/* See machine.h. */
#ifndef HOOK_AARCH64_H
#define HOOK_AARCH64_H

#include "hook/settings.h"

enum { SYSCALL_NUMBER_REGISTER = 8, FUNCTION_REGISTER = 16, LINK_REGISTER = 30 };

/* A signed return address differs with the depth of the stack. */
enum { TAKES_SHORTCUTS = false };

/* The program's stack above the anchor. */
struct pushed {
    word callers_x16;
    word return_address; /* at a function's start; the caller's own stack follows */
    word callers_stack[];
};

static inline const struct pushed *pushed_above(const struct hook_frame *frame) {
    return (const struct pushed *)(anchor_of(frame) + 1);
}

static inline u32 function_of(const struct hook_frame *frame) {
    return (u32)frame->registers[FUNCTION_REGISTER];
}

static inline word thunk_of(const struct hook_frame *frame) {
    return frame->registers[LINK_REGISTER];
}

static inline word argument_of(const struct hook_frame *frame, u32 index) {
    if (index <= SPILLED_SCRATCH) {
        return anchor_of(frame)->spilled[index];
    }
    return frame->registers[index];
}

static inline word return_address_of(const struct hook_frame *frame) {
    return pushed_above(frame)->return_address;
}

static inline word caller_stack_of(const struct hook_frame *frame) {
    return (word)pushed_above(frame)->callers_stack;
}

static inline word frame_pointer_of(const struct hook_frame *frame) {
    return anchor_of(frame)->spilled[SPILLED_FRAME_POINTER];
}

static inline word frame_pointer_home(const struct hook_frame *frame) {
    return (word)&anchor_of(frame)->spilled[SPILLED_FRAME_POINTER];
}

static inline u32 syscall_number_of(const struct hook_frame *frame) {
    return (u32)frame->registers[SYSCALL_NUMBER_REGISTER];
}

static inline word first_syscall_argument_of(const struct hook_frame *frame) {
    return argument_of(frame, 0);
}

static inline word thread_pointer(void) {
    return (word)__builtin_thread_pointer();
}

static inline word thread_pointer_under_libc(void) {
    return thread_pointer();
}

/* A kernel's addresses have from 36 to 52 bits, and the signature takes the rest, so the CPU is asked. The instruction
 * is xpaclri, which one without pointer authentication passes over. */
static inline word strip_signature(word address) {
    __asm__("mov x30, %0; hint 7; mov %0, x30" : "+r"(address) : : "x30");
    return address;
}

static inline long make_syscall(word number, word first, word second, word third) {
    register word x0 __asm__("x0") = first;
    register word x1 __asm__("x1") = second;
    register word x2 __asm__("x2") = third;
    register word x8 __asm__("x8") = number;
    __asm__ volatile("svc #0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x8) : "memory");
    return (long)x0;
}

static inline u64 whole_seconds(u64 nanoseconds) {
    return nanoseconds / SECOND;
}

static inline void relax(void) {
    __asm__ volatile("yield");
}

#endif
