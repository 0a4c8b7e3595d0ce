/* What the trampoline keeps for as long as the hook runs. A program's stack may be tiny, so it gets only a small
 * anchor. The frame, and the hook's C below it, lie on one of the hook's own stacks.
 *
 * The hook records its progress here, so that the tracer can take a stopped thread out of the hook, and finish or undo
 * the call. Only that thread writes these, and the tracer while the thread is stopped. */
#ifndef PROTOCOL_FRAME_H
#define PROTOCOL_FRAME_H

#include "protocol/record.h"
#include "protocol/ring.h"

/* Saved registers go by the numbers that instructions use for them, and aarch64 has its flags in the stack pointer's
 * place. The trampoline spills the others into the anchor, to have some to work with before it has a frame. */
#ifdef __aarch64__
enum { SAVED_REGISTERS = 32, SPILLED_REGISTERS = 4 };
enum { SPILLED_RESULT, SPILLED_SCRATCH, SPILLED_DECIDING, SPILLED_FRAME_POINTER }; /* x0, x1, x17, x29 */
#else
enum { SAVED_REGISTERS = 16, SPILLED_REGISTERS = 3 };
enum { SPILLED_RESULT, SPILLED_SCRATCH, SPILLED_FRAME_POINTER }; /* ax, cx, bp */
#endif

/* The hook's stacks lie this far apart at the least, each with a frame at its top. */
enum { HOOK_STACK_SIZE = 2048 };

/* No vDSO function has more than this between its stack pointer and the mark of the hook that called it. */
enum { FURTHEST_MARK = 2048 };

/* A call that is only counted also notes its counter this far below the anchor. The function's first instructions
 * overwrite the anchor while they still run in the thunk, but Python displaces none that reach so deep. */
enum { COUNTER_NOTE_DEPTH = 128 };

/* A mark is the lower half of its own address, by exclusive or with the settings' nonce and one of these. So neither a
 * copy nor the program's data passes for one. */
enum mark_state {
    MARK_IS_CALLING,       /* in an anchor: the vDSO's own code runs below it, for the program */
    MARK_IS_IDLE,          /* in an anchor at any other time, and after the trampoline has returned */
    MARK_IS_READING_CLOCK, /* in a frame: the vDSO's own code runs below it, for a timestamp */
    MARK_STATES,           /* the bits that these take */
};

enum stage {
    STAGE_PREPARING,  /* nothing would be lost by starting again */
    STAGE_REQUESTING, /* the same, but the frame may have a walk request, which must then be abandoned */
    STAGE_RETURNED,   /* the frame's record has the result, and `counter` is chosen */
};

/* The trampoline clears all of these with one store. */
struct call_progress {
    u8 stage;
    u8 fell_back;
    u8 call_counted; /* enum progress, as the next */
    u8 fallback_counted;
    u32 counter; /* its offset in the arena; 0 if the function is not watched */
};

/* On the program's stack, just below what the thunk has pushed. */
struct anchor {
    u32 mark;
    u32 frame; /* how far the frame lies below the first one. Until one is claimed, how many have been tried */
    struct call_progress progress;
    u64 spilled[SPILLED_REGISTERS]; /* 32-bit code writes only the lower halves, here and in the frame */
};

struct hook_frame {
    u32 claim;        /* the nonce while a thread uses this stack. A fork's new nonce frees them all */
    u32 reading_mark; /* or 0 */
    u32 request_place;
    u32 request_ticket;
    u64 unused;
    u64 anchor;
    u64 callee; /* for call_on_program_stack() */
    struct reservation reservation;
    u64 vdso;             /* where it lies now */
    u64 owner;            /* the thread pointer, or 0: another thread's stack may lie just below the anchor */
    struct record record; /* outside a log, only the result */
    u64 registers[SAVED_REGISTERS];
};

/* x86-64 only: what a warp's quick read keeps on the program's stack. Its size aligns the stack for a call. */
enum { WARP_FRAME_REGISTERS = 9 };
struct warp_frame {
    u32 mark; /* MARK_IS_READING_CLOCK, for as long as the C runs below it */
    u32 unused[3];
    u64 registers[WARP_FRAME_REGISTERS]; /* rbx, rbp, rsi, rdi, and r11 to r15 */
};

static inline u32 mark_at(word address, u32 nonce, enum mark_state state) {
    return (u32)address ^ nonce ^ state;
}

_Static_assert(sizeof(struct call_progress) == sizeof(u64) && sizeof(struct hook_frame) % 16 == 0,
               "the trampolines rely on it");

#endif
