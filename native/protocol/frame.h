/* What the gate puts on a thread's stack for as long as the hook runs. The hook keeps its progress here, so that the
 * tracer can take a stopped thread out of the hook, and finish or undo the call. Only that thread writes it, and the
 * tracer while the thread is stopped. */
#ifndef PROTOCOL_FRAME_H
#define PROTOCOL_FRAME_H

#include "protocol/record.h"
#include "protocol/ring.h"

/* By the numbers that instructions use for them. aarch64 has its flags in the stack pointer's place. */
#ifdef __aarch64__
enum { SAVED_REGISTERS = 32 };
#else
enum { SAVED_REGISTERS = 16 };
#endif

/* No vDSO function and no part of the hook has more than this between its stack pointer and the frame. */
enum { FURTHEST_FRAME = 2048 };

/* Added to a mark by exclusive or: by the gate when it has done with the frame, and by the tracer while a signal
 * handler runs on top of it. */
enum { MARK_IS_SPENT = 1, MARK_IS_BURIED = 2, MARK_STATES = MARK_IS_SPENT | MARK_IS_BURIED };

enum stage {
    STAGE_PREPARING, /* nothing would be lost by starting again */
    STAGE_CALLING,   /* the same, but the vDSO's own code runs */
    STAGE_RETURNED,  /* `record` has the result, and `counter` is chosen */
};

/* The gate clears all of these with one store. */
struct call_progress {
    u8 stage;
    u8 is_reading_clock; /* for a timestamp, whose fallback must be left out */
    u8 fell_back;
    u8 call_counted; /* enum progress, as the next */
    u8 fallback_counted;
    u8 unused[3];
};

struct hook_frame {
    u64 mark; /* its own address, by exclusive or with the settings' nonce; so no copy passes for a frame */
    struct call_progress progress;
    struct reservation reservation;
    u32 counter; /* its offset in the arena; 0 if the function is not watched */
    u32 unused;
    u64 vdso;                       /* where it lies now */
    u64 owner;                      /* the thread pointer, or 0: another thread's stack may lie just above */
    struct record record;           /* outside a log, only the result */
    u64 registers[SAVED_REGISTERS]; /* 32-bit code writes only the lower halves, of `mark` too */
};

_Static_assert(sizeof(struct call_progress) == sizeof(u64) && sizeof(struct hook_frame) % 16 == 0,
               "the gates rely on it");

#endif
