/* The totals and their keys. */
#include "tracer/collect/tally.h"

#include "check.h"

static struct tally tally;

static size_t count_rows(void) {
    size_t count = 0;
    for (const struct count_message *row = tally_next(&tally, NULL); row != NULL; row = tally_next(&tally, row)) {
        count++;
    }
    return count;
}

static bool are_equal(struct count_key one, struct count_key other) {
    return memcmp(&one, &other, sizeof one) == 0;
}

static bool has_row(struct count_key key, u64 calls, u64 fell_back) {
    for (const struct count_message *row = tally_next(&tally, NULL); row != NULL; row = tally_next(&tally, row)) {
        if (are_equal(row->key, key)) {
            return row->calls == calls && row->fell_back == fell_back;
        }
    }
    return false;
}

static void add_three_threads(u32 mode) {
    tally.mode = mode;
    tally_add(&tally, (struct count_key){.pid = 10, .tid = 10}, 1, 0);
    tally_add(&tally, (struct count_key){.pid = 10, .tid = 11}, 2, 0);
    tally_add(&tally, (struct count_key){.pid = 20, .tid = 20}, 4, 0);
}

static void test_nothing_counted_gives_no_row(void) {
    CHECK(count_rows() == 0);
    tally_add(&tally, (struct count_key){.function = 1}, 0, 0);
    CHECK(count_rows() == 0);
}

static void test_counts_of_a_key_add_up(void) {
    struct count_key key = {0};
    tally_add(&tally, key, 0, 1);
    CHECK(has_row(key, 0, 1));
    tally_add(&tally, key, 1ULL << 40, 2);
    tally_add(&tally, key, 5, 0);
    CHECK(has_row(key, (1ULL << 40) + 5, 3));
    CHECK(count_rows() == 1 && tally.calls == (1ULL << 40) + 5);
}

static void test_every_field_tells_keys_apart(void) {
    enum { FIELDS = sizeof(struct count_key) / sizeof(u32), VALUES = 200 };
    tally.mode = MODE_BY_THREAD;
    for (u32 i = 0; i < FIELDS * VALUES; i++) {
        u32 fields[FIELDS] = {0};
        fields[i / VALUES] = (i + 1) * (i + 1);
        struct count_key key;
        memcpy(&key, fields, sizeof key);
        tally_add(&tally, key, 1, 0);
    }
    CHECK(count_rows() == (size_t)FIELDS * VALUES);
}

static void test_growth_keeps_every_row(void) {
    enum { KEYS = 20000 };
    for (u32 i = 0; i < 2 * KEYS; i++) {
        tally_add(&tally, (struct count_key){.caller = i % KEYS}, i % KEYS, 1);
    }
    CHECK(count_rows() == KEYS && tally.used == KEYS);
    for (const struct count_message *row = tally_next(&tally, NULL); row != NULL; row = tally_next(&tally, row)) {
        CHECK(row->calls == 2ULL * row->key.caller && row->fell_back == 2);
    }
}

static void test_plain_counts_drop_the_owner(void) {
    add_three_threads(MODE_LOG);
    CHECK(has_row((struct count_key){0}, 7, 0));
}

static void test_counts_by_process_drop_the_thread(void) {
    add_three_threads(MODE_BY_PROCESS);
    CHECK(has_row((struct count_key){.pid = 10}, 3, 0));
    CHECK(has_row((struct count_key){.pid = 20}, 4, 0));
}

static void test_counts_by_thread_keep_both(void) {
    add_three_threads(MODE_BY_THREAD);
    CHECK(count_rows() == 3);
    CHECK(has_row((struct count_key){.pid = 10, .tid = 11}, 2, 0));
}

static void test_a_key_has_a_clock_only_if_its_function_does(void) {
    struct record record = {.kind = KIND_HIDDEN, .call = {.function = FUNCTION_CLOCK_GETRES, .clock.clock = -6}};
    struct count_key with = {.kind = KIND_HIDDEN, .function = FUNCTION_CLOCK_GETRES, .has_clock = true, .clock = -6};
    CHECK(are_equal(key_of_record(&record), with));
    record.call.function = FUNCTION_GETTIMEOFDAY;
    struct count_key without = {.kind = KIND_HIDDEN, .function = FUNCTION_GETTIMEOFDAY};
    CHECK(are_equal(key_of_record(&record), without));
}

static void test_a_key_takes_only_the_fields_of_its_kind(void) {
    struct record record = {.kind = KIND_SYSCALL, .pid = 1, .tid = 2, .syscall = {.abi = ABI_COMPAT, .number = 9}};
    struct count_key of_syscall = {.kind = KIND_SYSCALL, .pid = 1, .tid = 2, .abi = ABI_COMPAT, .syscall = 9};
    CHECK(are_equal(key_of_record(&record), of_syscall));
    record.kind = KIND_URING;
    record.uring = (struct uring_event){.opcode = 22};
    struct count_key of_operation = {.kind = KIND_URING, .pid = 1, .tid = 2, .opcode = 22};
    CHECK(are_equal(key_of_record(&record), of_operation));
}

int main(int argument_count, char **arguments) {
    static const struct test tests[] = {
        TEST(test_nothing_counted_gives_no_row),
        TEST(test_counts_of_a_key_add_up),
        TEST(test_every_field_tells_keys_apart),
        TEST(test_growth_keeps_every_row),
        TEST(test_plain_counts_drop_the_owner),
        TEST(test_counts_by_process_drop_the_thread),
        TEST(test_counts_by_thread_keep_both),
        TEST(test_a_key_has_a_clock_only_if_its_function_does),
        TEST(test_a_key_takes_only_the_fields_of_its_kind),
    };
    return run_test(tests, LENGTH_OF(tests), argument_count, arguments);
}
