/* The ring and its reader. A record carries its writer in `tid`, and its number in both `result` and `time`. */
#include <pthread.h>
#include <sched.h>

#include "check.h"
#include "tracer/collect/ring_reader.h"

enum { WRITERS = 3, RECORDS_PER_WRITER = 2 * RING_SIZE, STALLED_WRITER = WRITERS };

static struct ring ring;
static struct ring_reader reader = {.ring = &ring};

static void start_at(u32 position) {
    ring.head = position;
    ring.tail = position;
    reader = (struct ring_reader){.ring = &ring, .tail = position, .round_end = position, .overdue_end = position};
}

static u32 reserve(void) {
    u32 position = 0;
    CHECK(ring_reserve(&ring, &position));
    return position;
}

static bool is_full(void) {
    u32 position = 0;
    return !ring_reserve(&ring, &position);
}

static void commit(u32 position, u32 writer, u32 number) {
    struct record record = {.tid = writer, .result = number, .time = number};
    ring_commit(&ring, position, &record);
}

static void write_records(u32 first, u32 count) {
    for (u32 i = 0; i < count; i++) {
        commit(reserve(), 0, first + i);
    }
}

/* How many records a round gives. They must be numbered from `first` on. */
static u32 read_round(u32 first, bool is_last) {
    u32 count = 0;
    begin_round(&reader, is_last);
    for (const struct record *record = next_record(&reader); record != NULL; record = next_record(&reader)) {
        CHECK(record->result == first + count);
        count++;
        pass_record(&reader);
    }
    return count;
}

/* -1 if there is none. */
static i64 late_number(void) {
    struct record record;
    if (!take_late_record(&reader, &record)) {
        return -1;
    }
    return record.result;
}

static u32 make_hole(void) {
    u32 position = reserve();
    CHECK(read_round(0, false) == 0);
    CHECK(read_round(0, false) == 0);
    CHECK(ring.tail == position + 1);
    return position;
}

static void run_laps(u32 laps) {
    enum { BATCH = 1000 };
    for (u32 first = 0; first < laps * RING_SIZE; first += BATCH) {
        write_records(first, BATCH);
        CHECK(read_round(first, false) == BATCH);
    }
}

static void test_records_come_once_and_in_order(void) {
    CHECK(read_round(0, false) == 0);
    write_records(0, 5);
    CHECK(read_round(0, false) == 5);
    CHECK(read_round(0, false) == 0);
    CHECK(ring.tail == 5);
}

static void test_a_commit_copies_every_field(void) {
    struct record written;
    memset(&written, 0x5a, sizeof written);
    ring_commit(&ring, reserve(), &written);
    written.ticket = ticket_for(0);
    CHECK(memcmp((const u8 *)&ring.records[0], (const u8 *)&written, sizeof written) == 0);
}

static void test_a_round_ends_at_the_head_of_its_start(void) {
    begin_round(&reader, false);
    write_records(0, 1);
    CHECK(next_record(&reader) == NULL);
    CHECK(read_round(0, false) == 1);
}

static void test_a_full_ring_refuses_and_loses_nothing(void) {
    write_records(0, RING_SIZE);
    CHECK(is_full());
    CHECK(read_round(0, false) == RING_SIZE);
    CHECK(!is_full());
}

static void test_a_ring_is_stuck_until_the_reader_moves(void) {
    write_records(0, RING_SIZE);
    CHECK(!ring_is_stuck(&ring));
    ring.gave_up_at = ticket_for(ring.tail);
    CHECK(ring_is_stuck(&ring));
    CHECK(read_round(0, false) == RING_SIZE);
    CHECK(!ring_is_stuck(&ring));
}

static void test_a_writer_has_one_round_to_keep_its_turn(void) {
    u32 slow = reserve();
    write_records(1, 2);
    CHECK(read_round(0, false) == 0);
    commit(slow, 0, 0);
    CHECK(read_round(0, false) == 3);
    CHECK(reader.hole_count == 0);
}

static void test_a_hole_is_passed_in_the_second_round(void) {
    reserve();
    write_records(0, 2);
    CHECK(read_round(0, false) == 0);
    CHECK(read_round(0, false) == 2);
    CHECK(late_number() == -1);
}

static void test_the_last_round_waits_for_nothing(void) {
    reserve();
    write_records(0, 2);
    CHECK(read_round(0, true) == 2);
}

static void test_late_records_come_once_each(void) {
    u32 first = make_hole();
    u32 second = make_hole();
    u32 third = make_hole();
    commit(second, 0, 20);
    CHECK(late_number() == 20);
    CHECK(late_number() == -1);
    commit(third, 0, 30);
    commit(first, 0, 10);
    CHECK(late_number() == 10);
    CHECK(late_number() == 30);
    CHECK(late_number() == -1);
}

static void test_a_hole_keeps_its_place_for_several_laps(void) {
    u32 hole = make_hole();
    run_laps(4);
    CHECK(ring.records[hole].ticket == 0);
    commit(hole, 0, 77);
    run_laps(2);
    CHECK(late_number() == 77);
    run_laps(2);
    CHECK(ring.records[hole].ticket > 6 * RING_SIZE);
}

static void test_holes_past_the_limit_are_given_up(void) {
    for (u32 i = 0; i <= MOST_HOLES; i++) {
        make_hole();
    }
    commit(MOST_HOLES, 0, 2);
    CHECK(late_number() == -1);
    run_laps(1);
    CHECK(ring.records[MOST_HOLES].ticket == ticket_for(MOST_HOLES + RING_SIZE));
    commit(MOST_HOLES - 1, 0, 1);
    CHECK(late_number() == 1);
}

static void test_the_ring_wraps_round(void) {
    run_laps(3);
    CHECK(ring.tail == ring.head && ring.tail >= 3 * RING_SIZE);
}

static void test_positions_wrap_round(void) {
    start_at(-100U);
    write_records(0, RING_SIZE);
    CHECK(is_full());
    CHECK(read_round(0, false) == RING_SIZE);
    CHECK(ring.tail == RING_SIZE - 100);
}

static void test_a_hole_outlasts_the_wrap_of_positions(void) {
    start_at(-100U);
    u32 hole = reserve();
    write_records(0, 200);
    CHECK(read_round(0, false) == 0);
    CHECK(read_round(0, false) == 200);
    run_laps(2);
    commit(hole, 0, 77);
    CHECK(late_number() == 77);
}

static void test_an_overwritten_head_is_set_right(void) {
    const u32 distances[] = {RING_SIZE + 1, 1U << 31, -1U};
    for (size_t i = 0; i < LENGTH_OF(distances); i++) {
        ring.head = ring.tail + distances[i];
        CHECK(is_full());
        CHECK(read_round(0, false) == 0);
        CHECK(ring.head == reader.tail && reader.hole_count == 0);
        write_records(0, 3);
        CHECK(read_round(0, false) == 3);
    }
}

static void test_an_overwritten_tail_is_set_right(void) {
    ring.tail = 12345;
    CHECK(is_full());
    CHECK(read_round(0, false) == 0);
    CHECK(!is_full());
}

static void *write_all(void *writer) {
    for (u32 number = 0; number < RECORDS_PER_WRITER; number++) {
        u32 position = 0;
        while (!ring_reserve(&ring, &position)) {
            sched_yield();
        }
        commit(position, (u32)(word)writer, number);
    }
    return NULL;
}

static void note_arrival(const struct record *record) {
    static bool has_arrived[WRITERS][RECORDS_PER_WRITER];
    CHECK(record->tid < WRITERS && record->time < RECORDS_PER_WRITER);
    CHECK(record->time == (u64)record->result);
    CHECK(!has_arrived[record->tid][record->time]);
    has_arrived[record->tid][record->time] = true;
}

static u32 note_round(void) {
    u32 count = 0;
    struct record late;
    begin_round(&reader, false);
    while (take_late_record(&reader, &late)) {
        note_arrival(&late);
        count++;
    }
    for (const struct record *record = next_record(&reader); record != NULL; record = next_record(&reader)) {
        note_arrival(record);
        count++;
        pass_record(&reader);
    }
    return count;
}

static void test_threads_go_on_while_a_writer_stalls(void) {
    u32 stalled = reserve();
    pthread_t threads[WRITERS];
    for (word i = 0; i < WRITERS; i++) {
        CHECK(pthread_create(&threads[i], NULL, write_all, (void *)i) == 0);
    }
    u32 arrived = 0;
    while (arrived < WRITERS * RECORDS_PER_WRITER) {
        arrived += note_round();
        usleep(100);
    }
    for (word i = 0; i < WRITERS; i++) {
        CHECK(pthread_join(threads[i], NULL) == 0);
    }
    CHECK(ring.records[stalled].ticket == 0);
    commit(stalled, STALLED_WRITER, 77);
    CHECK(late_number() == 77);
    CHECK(note_round() == 0);
}

int main(int argument_count, char **arguments) {
    static const struct test tests[] = {
        TEST(test_records_come_once_and_in_order),
        TEST(test_a_commit_copies_every_field),
        TEST(test_a_round_ends_at_the_head_of_its_start),
        TEST(test_a_full_ring_refuses_and_loses_nothing),
        TEST(test_a_ring_is_stuck_until_the_reader_moves),
        TEST(test_a_writer_has_one_round_to_keep_its_turn),
        TEST(test_a_hole_is_passed_in_the_second_round),
        TEST(test_the_last_round_waits_for_nothing),
        TEST(test_late_records_come_once_each),
        TEST(test_a_hole_keeps_its_place_for_several_laps),
        TEST(test_holes_past_the_limit_are_given_up),
        TEST(test_the_ring_wraps_round),
        TEST(test_positions_wrap_round),
        TEST(test_a_hole_outlasts_the_wrap_of_positions),
        TEST(test_an_overwritten_head_is_set_right),
        TEST(test_an_overwritten_tail_is_set_right),
        TEST(test_threads_go_on_while_a_writer_stalls),
    };
    return run_test(tests, LENGTH_OF(tests), argument_count, arguments);
}
