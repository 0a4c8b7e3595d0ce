/* The hook's wait for an answer, with a clock and a tracer that the test plays. */
#include "check.h"
/* After libc's headers, as it makes all later declarations hidden. */
#include "hook/patience.h"

enum { TICK = 10 * MILLISECOND };

static struct arena arena;
const volatile struct config config = {.settings.arena = (word)&arena};
static u64 now = SECOND;
static u64 answer_due;
static struct rule *asked;

/* The answer comes in the middle of a turn of the wait. */
u64 coarse_time(struct hook_frame *frame) {
    (void)frame;
    now += TICK;
    if (asked != NULL && now >= answer_due) {
        asked->state = RULE_STATE_ANSWERED;
        asked = NULL;
        arena.answers++;
    }
    return now;
}

static bool gets_answer_that_takes(u64 time) {
    static struct rule rule;
    rule.state = RULE_STATE_ASKED;
    asked = &rule;
    answer_due = now + time;
    return wait_for_rule(NULL, &rule);
}

static void test_a_wait_is_bounded(void) {
    CHECK(!gets_answer_that_takes(2 * ATTACHED_PATIENCE));
}

static void test_a_much_later_question_has_its_whole_time(void) {
    CHECK(gets_answer_that_takes(ATTACHED_PATIENCE / 2));
    now += PATIENCE;
    CHECK(gets_answer_that_takes(ATTACHED_PATIENCE / 2));
}

int main(int argument_count, char **arguments) {
    static const struct test tests[] = {
        TEST(test_a_wait_is_bounded),
        TEST(test_a_much_later_question_has_its_whole_time),
    };
    return run_test(tests, LENGTH_OF(tests), argument_count, arguments);
}
