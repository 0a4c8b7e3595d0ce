/* The settings that change while threads run. */
#include "protocol/live_settings.h"

#include <pthread.h>

#include "check.h"

enum { CHANGES = 300000 };

static struct published_settings published;

static void *change_both_members(void *unused) {
    for (u32 change = 1; change <= CHANGES; change++) {
        publish_live_settings(&published, (struct live_settings){.is_patient = change, .counter_is_safe = change});
    }
    return unused;
}

static void test_no_thread_reads_half_a_change(void) {
    pthread_t tracer;
    CHECK(pthread_create(&tracer, NULL, change_both_members, NULL) == 0);
    struct live_settings seen = {0};
    while (seen.is_patient < CHANGES) {
        seen = read_live_settings(&published);
        CHECK(seen.is_patient == seen.counter_is_safe);
    }
    pthread_join(tracer, NULL);
}

static void test_a_change_that_was_cut_short_is_not_seen(void) {
    publish_live_settings(&published, (struct live_settings){.is_patient = 1, .counter_is_safe = 1});
    u32 generation = published.generation;
    publish_live_settings(&published, (struct live_settings){0});
    published.generation = generation; /* as if the tracer had been killed before its last store */
    CHECK(read_live_settings(&published).is_patient == 1);
}

int main(int argument_count, char **arguments) {
    static const struct test tests[] = {
        TEST(test_no_thread_reads_half_a_change),
        TEST(test_a_change_that_was_cut_short_is_not_seen),
    };
    return run_test(tests, LENGTH_OF(tests), argument_count, arguments);
}
