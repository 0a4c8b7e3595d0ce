/* Call the vDSO's own functions, for the program or to read the time, and learn whether they fell back. */
#ifndef HOOK_REAL_H
#define HOOK_REAL_H

#include "hook/machine.h"

/* The function whose timespec has 64 bits a field. */
#ifdef __i386__
enum { WIDE_CLOCK_GETTIME = FUNCTION_CLOCK_GETTIME64 };
#else
enum { WIDE_CLOCK_GETTIME = FUNCTION_CLOCK_GETTIME };
#endif

/* Before any of the others. The program may have moved its vDSO, and the thunk with it. */
static inline void prepare_for_calls(struct hook_frame *frame, u32 function) {
    frame->vdso = thunk_of(frame) - config.layout.trampoline_returns[function];
    frame->owner = thread_pointer();
}

static inline word address_of_real(const struct hook_frame *frame, u32 function) {
    return (word)frame->vdso + config.layout.real[function];
}

/* In assembly. It calls the frame's callee just below the anchor, so that the vDSO has the stack that it would have had
 * without the hook. */
long call_on_program_stack(word first, word second, word third, word fourth, word fifth, struct hook_frame *frame);

static inline void set_mark(u32 *mark, enum mark_state state) {
    STORE(*mark, mark_at((word)mark, config.settings.nonce, state));
}

/* Leaves the result in the frame's record, and whether it fell back in the anchor's progress. */
ALWAYS_INLINE void call_for_program(struct hook_frame *frame, u32 function, const word arguments[MOST_ARGUMENTS]) {
    frame->callee = address_of_real(frame, function);
    set_mark(&anchor_of(frame)->mark, MARK_IS_CALLING);
    long result = call_on_program_stack(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], frame);
    set_mark(&anchor_of(frame)->mark, MARK_IS_IDLE);
    if (traits_of(function)->returns_long) {
        frame->record.result = result;
    } else {
        frame->record.result = (int)result;
    }
}

/* Only after STAGE_RETURNED. On aarch64 the result replaces the first argument, which a restarted call would need. */
ALWAYS_INLINE void return_recorded_result(struct hook_frame *frame) {
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    set_result(frame, (long)frame->record.result);
}

static inline bool is_clock_gettime(u32 function) {
    return function == FUNCTION_CLOCK_GETTIME || function == FUNCTION_CLOCK_GETTIME64;
}

/* A thread may have been forbidden the CPU's counter. The hook may read it if the program's own call does. */
static inline bool reads_counter(u32 function, word first_argument) {
    u32 clock = (u32)first_argument;
    if (is_clock_gettime(function)) {
        return clock < COMMON_CLOCKS && has_bit(FINE_CLOCK_BITS, clock);
    }
    return function == FUNCTION_GETTIMEOFDAY && first_argument != 0;
}

/* CLOCK_MONOTONIC and CLOCK_MONOTONIC_COARSE, in nanoseconds; 0 if only the kernel could tell. */
u64 fine_time(struct hook_frame *frame);
u64 coarse_time(struct hook_frame *frame);

enum fallback {
    FALLBACK_IS_OURS,     /* of a reading of the hook's own, whose syscall must be left out */
    FALLBACK_IS_NOTED,    /* in the anchor of the program's call */
    FALLBACK_HAS_NO_MARK, /* its call began before the attach */
};

/* With the frame of a fallback. */
enum fallback note_fallback(const struct hook_frame *inner);

#endif
