#include "hook/real.h"

static u64 read_clock(struct hook_frame *frame, word clock) {
    if (!is_hooked(WIDE_CLOCK_GETTIME)) {
        return 0;
    }
    struct {
        i64 seconds;
        i64 nanoseconds;
    } time = {0};
    typedef int clock_function(word clock, void *time);
    clock_function *real = (clock_function *)address_of_real(frame, WIDE_CLOCK_GETTIME);
    set_mark(&frame->reading_mark, MARK_IS_READING_CLOCK);
    int failed = real(clock, &time);
    STORE(frame->reading_mark, 0);
    if (failed) {
        return 0;
    }
    return time.seconds * SECOND + time.nanoseconds;
}

u64 fine_time(struct hook_frame *frame) {
    /* It might fall back at a syscall that we cannot hold back. */
    if (is_blind(WIDE_CLOCK_GETTIME)) {
        return 0;
    }
    return read_clock(frame, ID_OF_CLOCK_MONOTONIC);
}

u64 coarse_time(struct hook_frame *frame) {
    return read_clock(frame, ID_OF_CLOCK_MONOTONIC_COARSE);
}

static void note_fallback_in(struct anchor *anchor) {
    word distance = anchor->frame & config.settings.stacks.mask;
    const struct hook_frame *frame = (const struct hook_frame *)((word)config.settings.stacks.first_frame - distance);
    if ((word)frame->owner == thread_pointer()) {
        anchor->progress.fell_back = true;
    }
}

/* The hook has no TLS, so the call's mark is looked for on the stack, and the search ends there. A call that began
 * before an attach has none. If the search then runs off the stack, the tracer takes the fault. */
enum fallback note_fallback(const struct hook_frame *inner) {
    u32 nonce = config.settings.nonce;
    word bottom = (word)(anchor_of(inner) + 1);
    for (word address = bottom; address < bottom + FURTHEST_MARK; address += sizeof(u32)) {
        u32 found = *(const u32 *)address;
        if (found == mark_at(address, nonce, MARK_IS_READING_CLOCK)) {
            return FALLBACK_IS_OURS;
        }
        if (found == mark_at(address, nonce, MARK_IS_CALLING)) {
            note_fallback_in((struct anchor *)address);
            return FALLBACK_IS_NOTED;
        }
    }
    return FALLBACK_HAS_NO_MARK;
}
