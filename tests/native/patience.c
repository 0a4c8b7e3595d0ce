/* The hook's wait for an answer, with a clock and a tracer that the test plays. */
#include "check.h"
/* After libc's headers, as it makes all later declarations hidden. */
#include "hook/patience.h"

enum { TICK = 10 * MILLISECOND };

static struct arena arena = {.live.copies[0].settings.awaits_walks = true};
const volatile struct config config = {.settings.arena = (word)&arena};
static const struct slot own_slot = {.tid = 1};
static struct walk_request request;
static u64 now = SECOND;
static u64 answer_due;
static u64 resumption_due;

/* What the tracer does comes in the middle of a turn of the wait. */
u64 coarse_time(struct hook_frame *frame) {
    (void)frame;
    now += TICK;
    if (now >= answer_due && SWAP_IF(request.state, REQUEST_IS_AWAITED, REQUEST_IS_ANSWERED)) {
        arena.answers++;
    }
    if (now >= resumption_due) {
        SWAP_IF(request.hold, HOLD_IS_COMING, HOLD_IS_OVER);
    }
    return now;
}

static bool gets_answer_that_takes(u64 time, enum hold hold) {
    request = (struct walk_request){.state = REQUEST_IS_AWAITED, .hold = hold};
    answer_due = now + time;
    return wait_for_answer(NULL, &request);
}

static void test_a_wait_is_bounded(void) {
    CHECK(!gets_answer_that_takes(2 * LONGEST_SPIN, HOLD_IS_POSSIBLE));
    CHECK(request.state == REQUEST_IS_FILLING);
    CHECK(request.hold == HOLD_IS_OVER);
}

static void test_nobody_waits_again_until_the_tracer_has_answered_something(void) {
    CHECK(may_wait(&arena, &own_slot));
    CHECK(!gets_answer_that_takes(2 * LONGEST_SPIN, HOLD_IS_POSSIBLE));
    CHECK(!may_wait(&arena, &own_slot));
    arena.answers++;
    CHECK(may_wait(&arena, &own_slot));
}

static void test_a_thread_that_leaves_can_no_longer_be_held(void) {
    CHECK(gets_answer_that_takes(TICK, HOLD_IS_POSSIBLE));
    CHECK(request.hold == HOLD_IS_OVER);
}

static void test_a_thread_that_is_about_to_be_held_stays_though_it_has_its_answer(void) {
    resumption_due = now + LONGEST_SPIN / 2;
    CHECK(gets_answer_that_takes(TICK, HOLD_IS_COMING));
    CHECK(now >= resumption_due);
}

int main(int argument_count, char **arguments) {
    static const struct test tests[] = {
        TEST(test_a_wait_is_bounded),
        TEST(test_nobody_waits_again_until_the_tracer_has_answered_something),
        TEST(test_a_thread_that_leaves_can_no_longer_be_held),
        TEST(test_a_thread_that_is_about_to_be_held_stays_though_it_has_its_answer),
    };
    return run_test(tests, LENGTH_OF(tests), argument_count, arguments);
}
