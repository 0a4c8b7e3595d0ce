/* How to hook one vDSO image. Python works it out, and the tracer applies it to every process that has the image.
 *
 * The thunks lie in the unused end of the vDSO's own mapping, and reach the hook by its absolute address. So a program
 * can move its vDSO. */
#ifndef PROTOCOL_PLAN_H
#define PROTOCOL_PLAN_H

#include "protocol/frame.h"

/* The very end of that mapping is kept for the code by which syscalls are injected. */
enum { KEPT_FOR_INJECTION = 200 };

/* The code follows, then the relocations and the exits. */
struct plan_header {
    u32 code_size; /* a multiple of 4 */
    u32 relocation_count;
    u32 exit_count;
    u32 unused; /* so that the code, which starts with a struct config, is aligned */
};

/* A number in the code to which the code's address is added. */
struct relocation {
    u32 offset;
    u32 size;
};

/* What a thread has done so far, at a place in a thunk. */
enum exit_kind {
    EXIT_KIND_DISPLACED,        /* only the vDSO's own instructions */
    EXIT_KIND_BEFORE_HOOK,      /* a function's call has not been counted */
    EXIT_KIND_AFTER_HOOK,       /* the anchor says what became of it */
    EXIT_KIND_IN_REAL,          /* it has gone on to the function's own first instructions */
    EXIT_KIND_COUNTED_QUICKLY,  /* the same, but it was counted without the trampoline */
    EXIT_KIND_BEFORE_SITE_HOOK, /* a fallback has not been counted */
    EXIT_KIND_AFTER_SITE_HOOK,
};

/* `target` becomes `source` plus `offset`, or what memory holds there. */
struct assignment {
    u8 target;
    u8 source;
    u8 is_load;
    u8 unused;
    i32 offset;
};

enum { MOST_ASSIGNMENTS = 8 };

/* The way out of the instructions from `start` up to `end`, which are a thunk's or follow a branch that is patched out.
 * It leads to a place in the vDSO's own code where the thread could have been without us. The assignments are made in
 * order. */
struct exit {
    u32 start;
    u32 end;
    u32 resume;
    u8 kind;
    u8 function;
    u8 assignment_count;
    u8 unused;
    u32 anchor_depth; /* from the stack pointer at `resume` down to the top of the anchor */
    struct assignment assignments[MOST_ASSIGNMENTS];
};

#endif
