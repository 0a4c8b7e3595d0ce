/* The exact words of the text and JSON sinks, and the room that all three need. */
#include <errno.h>
#include <stdint.h>
#include <time.h>

#include "check.h"
#include "events.h"

enum { ONLY_FIRST = 1 << 0, ONLY_SECOND = 1 << 1, BOTH = ONLY_FIRST | ONLY_SECOND, ALL_GIVEN = 0xffff };

/* What a line of JSON says of most calls. */
#define USUAL_MARKS "\"unfinished\":false,\"vdso_would_serve\":false"

static struct settings settings = {.start_ns = 1000};
static struct names names;
static struct program_message program;
static const struct stack_texts *stack;
static struct sink *text_sink;
static struct sink *json_sink;
static char buffer[2 * (ROOM_FOR_EVENT + ROOM_FOR_STACK)];

static void set_up(void) {
    add_usual_names(&names);
    text_sink = new_text_sink(&settings, &names);
    json_sink = new_json_sink(&settings, &names);
    setenv("TZ", "EAST-2", true);
    tzset();
}

static size_t put(struct sink *sink, struct record record) {
    struct line line = {.end = buffer};
    sink->put_event(sink, &line, &(struct event){.record = &record, .program = &program, .stack = stack});
    *line.end = '\0';
    return line.end - buffer;
}

static void expect(struct sink *sink, struct record record, const char *wanted) {
    put(sink, record);
    fprintf(stderr, "wanted: %s   got: %s", wanted, buffer);
    CHECK(strcmp(buffer, wanted) == 0);
}

/* The two lines, without the parts that most events share. */
static void expect_both(struct record record, const char *text, const char *json) {
    char wanted[ROOM_FOR_EVENT];
    snprintf(wanted, sizeof wanted, "[pid 11] %s\n", text);
    expect(text_sink, record, wanted);
    snprintf(wanted, sizeof wanted,
             "{\"time_ns\":500,\"pid\":10,\"tid\":11,%s,\"fell_back\":false,\"time_coarse\":false," USUAL_MARKS "}\n",
             json);
    expect(json_sink, record, wanted);
}

static void expect_call(struct record record, const char *text, const char *value) {
    const struct name *name = name_of(&names, NAME_TABLE_FUNCTION, record.call.function);
    const char *clock = "null";
    if (takes_clock(record.call.function)) {
        clock = "\"CLOCK_MONOTONIC\"";
    }
    char json[ROOM_FOR_EVENT / 2];
    snprintf(json, sizeof json, "\"kind\":\"vdso\",\"function\":\"%s\",\"clock\":%s,\"result\":%lld,\"value\":%s",
             name->text, clock, (long long)record.result, value);
    expect_both(record, text, json);
}

static void expect_json_end(struct record record, const char *wanted) {
    size_t size = put(json_sink, record);
    fprintf(stderr, "wanted at the end: %s got: %s", wanted, buffer);
    CHECK(size >= strlen(wanted) && strcmp(buffer + size - strlen(wanted), wanted) == 0);
}

static void test_clock_functions(void) {
    struct record record = call_of(FUNCTION_CLOCK_GETTIME, BOTH);
    record.call.clock = (struct clock_values){.clock = 1, .seconds = 5, .nanoseconds = 60};
    const char *value = "{\"tv_sec\":5,\"tv_nsec\":60}";
    expect_call(record, "clock_gettime(CLOCK_MONOTONIC, {tv_sec=5, tv_nsec=60}) = 0", value);
    record.call.function = FUNCTION_CLOCK_GETTIME64;
    expect_call(record, "clock_gettime64(CLOCK_MONOTONIC, {tv_sec=5, tv_nsec=60}) = 0", value);
    record.call.function = FUNCTION_CLOCK_GETRES_TIME64;
    expect_call(record, "clock_getres_time64(CLOCK_MONOTONIC, {tv_sec=5, tv_nsec=60}) = 0", value);
    record.call.function = FUNCTION_CLOCK_GETRES;
    expect_call(record, "clock_getres(CLOCK_MONOTONIC, {tv_sec=5, tv_nsec=60}) = 0", value);
    record.call.given = ONLY_FIRST;
    expect_call(record, "clock_getres(CLOCK_MONOTONIC, NULL) = 0", "{}");
}

static void test_gettimeofday(void) {
    struct record record = call_of(FUNCTION_GETTIMEOFDAY, BOTH);
    record.call.time_of_day = (struct time_of_day_values){5, 6, -60, 1};
    expect_call(record, "gettimeofday({tv_sec=5, tv_usec=6}, {tz_minuteswest=-60, tz_dsttime=1}) = 0",
                "{\"tv_sec\":5,\"tv_usec\":6,\"tz_minuteswest\":-60,\"tz_dsttime\":1}");
    record.call.given = ONLY_FIRST;
    expect_call(record, "gettimeofday({tv_sec=5, tv_usec=6}, NULL) = 0", "{\"tv_sec\":5,\"tv_usec\":6}");
    record.call.given = ONLY_SECOND;
    expect_call(record, "gettimeofday(NULL, {tz_minuteswest=-60, tz_dsttime=1}) = 0",
                "{\"tz_minuteswest\":-60,\"tz_dsttime\":1}");
}

static void test_time(void) {
    struct record record = call_of(FUNCTION_TIME, ONLY_FIRST);
    record.result = 1700000000;
    expect_call(record, "time([1700000000]) = 1700000000", "{\"time\":1700000000}");
    record.call.given = 0;
    expect_call(record, "time(NULL) = 1700000000", "{\"time\":1700000000}");
}

static void test_getcpu(void) {
    struct record record = call_of(FUNCTION_GETCPU, BOTH);
    record.call.cpu = (struct cpu_values){.cpu = 3, .node = 1};
    expect_call(record, "getcpu([3], [1]) = 0", "{\"cpu\":3,\"node\":1}");
    record.call.given = ONLY_SECOND;
    expect_call(record, "getcpu(NULL, [1]) = 0", "{\"node\":1}");
}

static void test_getrandom(void) {
    struct record record = call_of(FUNCTION_GETRANDOM, BOTH);
    record.call.random = (struct random_values){.length = 16, .flags = 1};
    record.result = 16;
    expect_call(record, "getrandom(..., 16, 1) = 16", "{\"length\":16,\"flags\":1}");
    record.call.random.is_parameter_query = true;
    record.result = 0;
    expect_call(record, "getrandom(/* parameter query */) = 0", "{\"query\":true}");
}

static void test_an_error_has_no_values(void) {
    struct record record = call_of(FUNCTION_CLOCK_GETTIME, BOTH);
    record.call.clock = (struct clock_values){.clock = -6, .seconds = 5};
    record.result = -EINVAL;
    expect_both(record, "clock_gettime(-6, ...) = -1 EINVAL",
                "\"kind\":\"vdso\",\"function\":\"clock_gettime\",\"clock\":\"-6\",\"result\":-22,\"value\":{}");
    record = call_of(FUNCTION_TIME, ONLY_FIRST);
    record.result = -LARGEST_ERRNO;
    expect_call(record, "time(...) = -1 4095", "{}");
    record.result--;
    expect_call(record, "time([-4096]) = -4096", "{\"time\":-4096}");
}

static void test_calls_that_miss_the_vdso(void) {
    struct record record = call_of(FUNCTION_TIME, 0);
    record.kind = KIND_HIDDEN;
    expect_both(record, "time(NULL) = 0 [syscall]",
                "\"kind\":\"syscall\",\"function\":\"time\",\"clock\":null,\"result\":0,\"value\":{\"time\":0}");
    record.kind = KIND_VSYSCALL;
    expect_both(record, "time(...) = 0 [vsyscall]",
                "\"kind\":\"vsyscall\",\"function\":\"time\",\"clock\":null,\"result\":0,\"value\":{}");
}

static void test_syscalls_are_named_by_their_abi(void) {
    struct record record = record_of(KIND_SYSCALL);
    record.syscall.number = 1;
    expect_both(record, "write(...) = 0 [syscall]",
                "\"kind\":\"syscall\",\"function\":\"write\",\"clock\":null,\"result\":0,\"value\":{}");
    record.syscall.abi = ABI_COMPAT;
    expect(text_sink, record, "[pid 11] exit(...) = 0 [syscall]\n");
    record.syscall.number = UINT32_MAX;
    expect(text_sink, record, "[pid 11] syscall_4294967295(...) = 0 [syscall]\n");
}

static void test_a_syscall_that_bypassed_the_vdso(void) {
    struct record record = record_of(KIND_SYSCALL);
    record.syscall = (struct syscall_event){.number = 228, .has_clock = true, .clock = 1};
    expect(text_sink, record, "[pid 11] syscall_228(CLOCK_MONOTONIC, ...) = 0 [syscall]\n");
    record.flags |= RECORD_VDSO_WOULD_SERVE;
    expect(text_sink, record, "[pid 11] syscall_228(CLOCK_MONOTONIC, ...) = 0 [syscall] [bypassed the vDSO]\n");
    expect_json_end(record, "\"clock\":\"CLOCK_MONOTONIC\",\"result\":0,\"value\":{},\"fell_back\":false,"
                            "\"time_coarse\":false,\"unfinished\":false,\"vdso_would_serve\":true}\n");
}

static void test_a_call_that_never_returned(void) {
    struct record record = call_of(FUNCTION_CLOCK_GETTIME, BOTH);
    record.call.clock.clock = 1;
    record.flags = RECORD_IS_UNFINISHED;
    expect(text_sink, record, "[pid 11] clock_gettime(CLOCK_MONOTONIC, ...) = ? [never returned]\n");
    expect_json_end(record, "\"result\":null,\"value\":{},\"fell_back\":false,\"time_coarse\":false,"
                            "\"unfinished\":true,\"vdso_would_serve\":false}\n");
}

static void test_uring_operations(void) {
    struct record record = record_of(KIND_URING);
    record.uring.opcode = 1;
    expect_both(record, "readv(...) = 0 [io_uring]",
                "\"kind\":\"io_uring\",\"function\":\"readv\",\"clock\":null,\"result\":0,\"value\":{}");
    record.uring.opcode = 200;
    expect(text_sink, record, "[pid 11] op_200(...) = 0 [io_uring]\n");
}

static void test_what_is_unknown_says_so(void) {
    settings.mode = MODE_DURATION;
    settings.stamp = STAMP_MICROSECONDS;
    struct record record = {.flags = RECORD_TIME_IS_UNKNOWN | RECORD_MAY_HAVE_FALLEN_BACK,
                            .call = {.function = FUNCTION_TIME, .given = ONLY_FIRST}};
    expect(text_sink, record, "[pid ?] ? time(...) = ? <?>\n");
    expect(json_sink, record,
           "{\"time_ns\":null,\"pid\":null,\"tid\":null,\"kind\":\"vdso\",\"function\":\"time\",\"clock\":null,"
           "\"result\":null,\"value\":{},\"fell_back\":null,\"time_coarse\":false," USUAL_MARKS
           ",\"duration_ns\":null}\n");
}

static void test_durations_and_fallbacks(void) {
    settings.mode = MODE_DURATION;
    struct record record = call_of(FUNCTION_TIME, 0);
    record.flags |= RECORD_HAS_DURATION | RECORD_FELL_BACK | RECORD_TIME_IS_COARSE;
    record.duration = 2 * SECOND + 35;
    expect(text_sink, record, "[pid 11] time(NULL) = 0 <2.000000035> [fell back to a syscall]\n");
    expect_json_end(record, "\"fell_back\":true,\"time_coarse\":true," USUAL_MARKS ",\"duration_ns\":2000000035}\n");
}

static void test_stamps_of_the_time_of_day(void) {
    struct record record = call_of(FUNCTION_TIME, 0);
    settings.wall_ns = 41 * MICROSECOND + 500;
    settings.stamp = STAMP_MICROSECONDS;
    expect(text_sink, record, "[pid 11] 02:00:00.000042 time(NULL) = 0\n");
    record.time += 61 * SECOND;
    record.flags |= RECORD_TIME_IS_COARSE;
    expect(text_sink, record, "[pid 11] ~02:01:01.000042 time(NULL) = 0\n");
    settings.stamp = STAMP_SECONDS;
    expect(text_sink, record, "[pid 11] 02:01:01 time(NULL) = 0\n");
}

static void test_relative_stamps(void) {
    struct record record = call_of(FUNCTION_TIME, 0);
    settings.stamp = STAMP_RELATIVE;
    expect(text_sink, record, "[pid 11] 0.000000000 time(NULL) = 0\n");
    record.time += SECOND + 7;
    expect(text_sink, record, "[pid 11] 1.000000007 time(NULL) = 0\n");
    record.time -= 3;
    expect(text_sink, record, "[pid 11] -0.000000003 time(NULL) = 0\n");
}

static void test_stacks(void) {
    static struct stack_texts texts;
    struct record record = call_of(FUNCTION_TIME, 0);
    stack = &texts;
    texts = (struct stack_texts){.depth = 2, .frames = {"\n > inner", "\n > why it ends"}};
    expect(text_sink, record, "[pid 11] time(NULL) = 0\n > inner\n > why it ends\n");
    texts = (struct stack_texts){.depth = 2, .is_complete = true, .frames = {"1", "2"}};
    expect_json_end(record, "false,\"stack\":[1,2],\"stack_complete\":true}\n");
    texts.is_complete = false;
    expect_json_end(record, "false,\"stack\":[1],\"stack_complete\":false}\n");
    texts.depth = 1;
    expect_json_end(record, "false,\"stack\":[],\"stack_complete\":false}\n");
}

static void expect_number(i64 value) {
    char wanted[LONGEST_NUMBER];
    struct line line = {.end = buffer};
    put_number(&line, value);
    *line.end = '\0';
    snprintf(wanted, sizeof wanted, "%lld", (long long)value);
    CHECK(strcmp(buffer, wanted) == 0);
}

static void test_numbers_agree_with_printf(void) {
    for (i64 value = -1100; value <= 1100; value++) {
        expect_number(value);
    }
    for (u64 power = 1; power <= INT64_MAX; power *= 10) {
        expect_number((i64)power);
        expect_number((i64)power - 1);
    }
    expect_number(INT64_MAX);
    expect_number(INT64_MIN);
}

static void test_extreme_numbers(void) {
    struct record record = call_of(FUNCTION_GETCPU, BOTH);
    record.call.cpu = (struct cpu_values){.cpu = UINT32_MAX};
    expect_call(record, "getcpu([4294967295], [0]) = 0", "{\"cpu\":4294967295,\"node\":0}");
    settings.mode = MODE_DURATION;
    record = call_of(FUNCTION_TIME, 0);
    record.flags |= RECORD_HAS_DURATION;
    record.tid = UINT32_MAX;
    record.result = INT64_MIN;
    record.duration = UINT64_MAX;
    expect(text_sink, record, "[pid 4294967295] time(NULL) = -9223372036854775808 <18446744073.709551615>\n");
}

static void make_names_longest(void) {
    static struct name longest = {.size = NAME_ROOM};
    memset(longest.text, 'n', NAME_ROOM);
    memset(program.name, 'p', PROGRAM_NAME_ROOM);
    for (u32 i = 0; i < NAME_TABLE_COUNT * NAMES_PER_TABLE; i++) {
        names.tables[i / NAMES_PER_TABLE][i % NAMES_PER_TABLE] = &longest;
    }
}

static struct record longest_record(u32 kind, u32 function) {
    struct record record = call_of(function, ALL_GIVEN);
    record.kind = kind;
    record.flags |= RECORD_HAS_DURATION | RECORD_FELL_BACK | RECORD_TIME_IS_COARSE;
    record.flags |= RECORD_IS_UNFINISHED | RECORD_VDSO_WOULD_SERVE;
    record.pid = UINT32_MAX;
    record.tid = INT32_MAX;
    record.time = INT64_MAX;
    record.duration = INT64_MAX;
    record.result = INT64_MIN;
    record.call.time_of_day = (struct time_of_day_values){INT64_MIN, INT32_MIN, INT16_MIN, INT16_MIN};
    if (takes_clock(function)) {
        record.call.clock.clock = 1;
    }
    return record;
}

/* Each event has a new sink, so that Perfetto's describes the tracks too. */
static void expect_all_to_fit(size_t room) {
    struct sink *(*const makers[])(const struct settings *, const struct names *) = {new_text_sink, new_json_sink,
                                                                                     new_perfetto_sink};
    make_names_longest();
    settings.mode = MODE_DURATION;
    settings.stamp = STAMP_MICROSECONDS;
    for (size_t format = 0; format < LENGTH_OF(makers); format++) {
        for (u32 i = 0; i < KIND_COUNT * FUNCTION_COUNT; i++) {
            struct sink *sink = makers[format](&settings, &names);
            size_t size = put(sink, longest_record(i / FUNCTION_COUNT, i % FUNCTION_COUNT));
            free(sink);
            CHECK(size + LONGEST_NUMBER <= room);
        }
    }
}

static void test_the_longest_event_fits_its_room(void) {
    expect_all_to_fit(ROOM_FOR_EVENT);
}

static void test_the_longest_stack_fits_its_room(void) {
    static char frame[LONGEST_FRAME_TEXT + 1];
    static struct stack_texts texts = {.depth = DEEPEST_STACK + 1, .is_complete = true};
    memset(frame, 'f', LONGEST_FRAME_TEXT);
    for (u32 i = 0; i < texts.depth; i++) {
        texts.frames[i] = frame;
    }
    stack = &texts;
    expect_all_to_fit(ROOM_FOR_EVENT + ROOM_FOR_STACK);
}

int main(int argument_count, char **arguments) {
    static const struct test tests[] = {
        TEST(test_clock_functions),
        TEST(test_gettimeofday),
        TEST(test_time),
        TEST(test_getcpu),
        TEST(test_getrandom),
        TEST(test_an_error_has_no_values),
        TEST(test_calls_that_miss_the_vdso),
        TEST(test_syscalls_are_named_by_their_abi),
        TEST(test_a_syscall_that_bypassed_the_vdso),
        TEST(test_a_call_that_never_returned),
        TEST(test_uring_operations),
        TEST(test_what_is_unknown_says_so),
        TEST(test_durations_and_fallbacks),
        TEST(test_stamps_of_the_time_of_day),
        TEST(test_relative_stamps),
        TEST(test_stacks),
        TEST(test_numbers_agree_with_printf),
        TEST(test_extreme_numbers),
        TEST(test_the_longest_event_fits_its_room),
        TEST(test_the_longest_stack_fits_its_room),
    };
    set_up();
    return run_test(tests, LENGTH_OF(tests), argument_count, arguments);
}
