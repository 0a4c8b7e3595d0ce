/* How the hook waits for the tracer's answer, and when it gives up. */
#ifndef HOOK_PATIENCE_H
#define HOOK_PATIENCE_H

#include "hook/identity.h"
#include "hook/real.h"

enum { SPINS_BETWEEN_LOOKS = 16 };

/* One turn of a wait for the tracer; false once it has answered nothing for too long. The start of the wait is
 * shared, as a signal makes a call start again.
 *
 * `answers` must have been read before the look that found no answer. Otherwise it could count that very answer, and
 * the next question, however much later, would take this wait's start for its own. */
static bool wait_a_little(struct hook_frame *frame, u32 answers) {
    struct arena *arena = the_arena();
    u64 time = coarse_time(frame);
    if (time == 0 || !may_spin(arena)) {
        return false;
    }
    time -= arena->slots[own_space()].clock_offset;
    u32 waiting_at = answers + 1;
    if (LOAD(arena->waiting_at) != waiting_at) {
        arena->waiting_since = time;
        STORE(arena->waiting_at, waiting_at);
    }
    for (int spin = 0; spin < SPINS_BETWEEN_LOOKS; spin++) {
        relax();
    }
    i64 waited = (i64)(time - arena->waiting_since);
    if (live_settings().is_patient) {
        return waited < (i64)PATIENCE;
    }
    return waited < (i64)ATTACHED_PATIENCE;
}

static inline bool wait_for_rule(struct hook_frame *frame, const struct rule *rule) {
    u32 answers = LOAD(the_arena()->answers);
    while (LOAD(rule->state) != RULE_STATE_ANSWERED) {
        if (!wait_a_little(frame, answers)) {
            return false;
        }
        answers = LOAD(the_arena()->answers);
    }
    return true;
}

/* Also false if a later walk request has taken this one's place. */
static inline bool wait_for_walk(struct hook_frame *frame, const struct walk_request *request, u32 number) {
    u32 answers = LOAD(the_arena()->answers);
    while (LOAD(request->answered) != number) {
        if (LOAD(request->asked) != number || !wait_a_little(frame, answers)) {
            return false;
        }
        answers = LOAD(the_arena()->answers);
    }
    return true;
}

#endif
