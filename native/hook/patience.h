/* How a thread waits for the answer to its walk request, and when it gives up.
 *
 * It spins only until the tracer notices, which takes well under a millisecond. The tracer then stops it with ptrace,
 * and it sleeps until the answer has come. */
#ifndef HOOK_PATIENCE_H
#define HOOK_PATIENCE_H

#include "hook/identity.h"
#include "hook/real.h"

enum { SPINS_BETWEEN_LOOKS = 16 };

/* For a tracer that is itself stopped or starved, and so cannot stop the thread. */
#define LONGEST_SPIN (250 * MILLISECOND)

/* Once a wait has run out, no thread waits again until the tracer has answered something. */
static inline bool may_wait(const struct arena *arena, const struct slot *slot) {
    bool is_tracer_stuck = LOAD(arena->gave_up_at) == LOAD(arena->answers) + 1;
    return live_settings().awaits_walks && slot->tid != 0 && may_spin(arena) && !is_tracer_stuck;
}

static inline bool may_leave(struct walk_request *request) {
    return LOAD(request->hold) == HOLD_IS_OVER || SWAP_IF(request->hold, HOLD_IS_POSSIBLE, HOLD_IS_OVER);
}

/* False if no answer has come. The request is then the thread's to fill again. */
static inline bool wait_for_answer(struct hook_frame *frame, struct walk_request *request) {
    struct arena *arena = the_arena();
    u64 start = coarse_time(frame);
    while (LOAD(request->state) != REQUEST_IS_ANSWERED || !may_leave(request)) {
        if (start == 0 || !may_spin(arena) || coarse_time(frame) - start >= LONGEST_SPIN) {
            break;
        }
        for (int spin = 0; spin < SPINS_BETWEEN_LOOKS; spin++) {
            relax();
        }
    }
    STORE(request->hold, HOLD_IS_OVER);
    /* The tracer counts an answer only after it has given it, so this is read first. */
    u32 answers = LOAD(arena->answers);
    if (!SWAP_IF(request->state, REQUEST_IS_AWAITED, REQUEST_IS_FILLING)) {
        return true;
    }
    STORE(arena->gave_up_at, answers + 1);
    return false;
}

#endif
