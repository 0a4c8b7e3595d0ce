/* What x86_64.h and i386.h share. */
#ifndef HOOK_X86_H
#define HOOK_X86_H

#include "hook/settings.h"

enum { AX, CX, DX, BX, SP, BP, SI, DI, R8 };
enum { TAKES_SHORTCUTS = true };

/* The program's stack above the anchor. */
struct pushed {
    word thunk;
    word function;
    word return_address; /* at a function's start; the caller's own stack follows */
    word callers_stack[];
};

static inline const struct pushed *pushed_above(const struct hook_frame *frame) {
    return (const struct pushed *)(anchor_of(frame) + 1);
}

static inline u32 function_of(const struct hook_frame *frame) {
    return (u32)pushed_above(frame)->function & FUNCTION_BITS;
}

static inline word thunk_of(const struct hook_frame *frame) {
    return pushed_above(frame)->thunk;
}

static inline word return_address_of(const struct hook_frame *frame) {
    return pushed_above(frame)->return_address;
}

static inline word caller_stack_of(const struct hook_frame *frame) {
    return (word)pushed_above(frame)->callers_stack;
}

static inline word frame_pointer_of(const struct hook_frame *frame) {
    return (word)anchor_of(frame)->spilled[SPILLED_FRAME_POINTER];
}

static inline word frame_pointer_home(const struct hook_frame *frame) {
    return (word)&anchor_of(frame)->spilled[SPILLED_FRAME_POINTER];
}

static inline u32 syscall_number_of(const struct hook_frame *frame) {
    return (u32)anchor_of(frame)->spilled[SPILLED_RESULT];
}

static inline word strip_signature(word address) {
    return address;
}

static inline void relax(void) {
    __asm__ volatile("pause");
}

#endif
