/* A compare-and-swap of which the tracer can tell, at whichever instruction it has stopped the thread, whether it has
 * happened. That is what lets it finish or undo a call exactly; see docs/architecture.md. */
#ifndef PROTOCOL_SWAP_H
#define PROTOCOL_SWAP_H

#include "protocol/types.h"

enum progress {
    PROGRESS_NOT_YET,
    PROGRESS_DECIDING, /* it has happened if ZF is set, or on aarch64 if w17 is 0 */
    PROGRESS_DONE,
};

enum { DECIDING_REGISTER = 17 };

#ifdef __aarch64__

/* It may fail for no reason, so it belongs in a loop. */
static inline bool swap_visibly(u32 *place, u32 expected, u32 desired, volatile u8 *progress) {
    u32 scratch = 0;
    __asm__ volatile(
        "    mov w17, 1\n"
        "    strb %w[deciding], %[progress]\n"
        "    ldaxr %w[scratch], %[place]\n"
        "    cmp %w[scratch], %w[expected]\n"
        "    b.ne 1f\n"
        "    stlxr w17, %w[desired], %[place]\n"
        "1:  cmp w17, 0\n"
        "    csel %w[scratch], %w[done], wzr, eq\n"
        "    strb %w[scratch], %[progress]\n"
        : [scratch] "=&r"(scratch), [place] "+Q"(*place), [progress] "+Q"(*progress)
        : [expected] "r"(expected), [desired] "r"(desired), [deciding] "r"(PROGRESS_DECIDING), [done] "r"(PROGRESS_DONE)
        : "x17", "cc", "memory");
    return scratch == PROGRESS_DONE;
}

/* There is no quicker way for a place that no other thread writes. */
static inline bool swap_visibly_alone(u32 *place, u32 expected, u32 desired, volatile u8 *progress) {
    return swap_visibly(place, expected, desired, progress);
}

#else

/* No instruction from the first store to the last changes ZF, but the swap. */
#define DEFINE_VISIBLE_SWAP(name, prefix)                                                                              \
    static inline bool name(u32 *place, u32 expected, u32 desired, volatile u8 *progress) {                            \
        u32 scratch = 0;                                                                                               \
        __asm__ volatile("    or $1, %[scratch]\n"                                                                     \
                         "    movb %[deciding], %[progress]\n"                                                         \
                         "    " prefix " cmpxchg %[desired], %[place]\n"                                               \
                         "    jz 1f\n"                                                                                 \
                         "    movb %[not_yet], %[progress]\n"                                                          \
                         "    jmp 2f\n"                                                                                \
                         "1:  movb %[done], %[progress]\n"                                                             \
                         "2:"                                                                                          \
                         : "+a"(expected), [scratch] "+&r"(scratch), [place] "+m"(*place), [progress] "+m"(*progress)  \
                         : [desired] "r"(desired), [not_yet] "i"(PROGRESS_NOT_YET), [deciding] "i"(PROGRESS_DECIDING), \
                           [done] "i"(PROGRESS_DONE)                                                                   \
                         : "cc", "memory");                                                                            \
        return *progress == PROGRESS_DONE;                                                                             \
    }

DEFINE_VISIBLE_SWAP(swap_visibly, "lock")

/* Quicker, for a place that no other running thread writes. */
DEFINE_VISIBLE_SWAP(swap_visibly_alone, "")

#endif
#endif
