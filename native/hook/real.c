#include "hook/real.h"

static u32 function_for_timestamps(void) {
    if (sizeof(word) < sizeof(i64)) {
        return FUNCTION_CLOCK_GETTIME64;
    }
    return FUNCTION_CLOCK_GETTIME;
}

static u64 read_clock(struct hook_frame *frame, word clock) {
    if (!is_hooked(function_for_timestamps())) {
        return 0;
    }
    struct {
        i64 seconds;
        i64 nanoseconds;
    } time = {0};
    STORE(frame->progress.is_reading_clock, true);
    int failed = (int)call_real(frame, function_for_timestamps(), (word[MOST_ARGUMENTS]){clock, (word)&time});
    STORE(frame->progress.is_reading_clock, false);
    if (failed) {
        return 0;
    }
    return time.seconds * SECOND + time.nanoseconds;
}

u64 fine_time(struct hook_frame *frame) {
    /* It might fall back at a syscall that we cannot hold back. */
    if (is_blind(function_for_timestamps())) {
        return 0;
    }
    return read_clock(frame, ID_OF_CLOCK_MONOTONIC);
}

u64 coarse_time(struct hook_frame *frame) {
    return read_clock(frame, ID_OF_CLOCK_MONOTONIC_COARSE);
}

/* The hook has no TLS, so the call's frame is looked for on the stack, and the search ends there. A call that began
 * before an attach has none; the tracer has made sure that its stack reaches far enough. */
bool note_fallback(const struct hook_frame *inner) {
    word bottom = (word)(inner + 1);
    for (word address = bottom; address < bottom + FURTHEST_FRAME; address += sizeof(word)) {
        if (*(const word *)address != (address ^ config.settings.nonce)) {
            continue;
        }
        struct call_progress *progress = (struct call_progress *)(address + offsetof(struct hook_frame, progress));
        if (*(const word *)(address + offsetof(struct hook_frame, owner)) != thread_pointer()) {
            return false;
        }
        if (progress->is_reading_clock) {
            return true;
        }
        progress->fell_back = true;
        return false;
    }
    return false;
}
