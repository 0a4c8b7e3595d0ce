#include "tracer/collect/ring_reader.h"

#include <string.h>

/* Writers read the tail's cache line, so it is not written for each record. */
enum { RECORDS_BETWEEN_TAIL_STORES = 256 };

static void publish_tail(const struct ring_reader *reader) {
    if (reader->ring->tail != reader->tail) {
        STORE(reader->ring->tail, reader->tail);
    }
}

static const struct record *record_at(const struct ring_reader *reader, u32 position) {
    return &reader->ring->records[position % RING_SIZE];
}

static bool is_committed(const struct ring_reader *reader, u32 position) {
    return LOAD(record_at(reader, position)->ticket) == ticket_for(position);
}

void begin_round(struct ring_reader *reader, bool is_last) {
    reader->overdue_end = reader->round_end;
    reader->round_end = LOAD(reader->ring->head);
    bool is_overwritten = reader->round_end - reader->tail > RING_SIZE;
    if (is_overwritten) {
        reader->ring->head = reader->tail;
        reader->round_end = reader->tail;
    }
    if (is_overwritten || is_last) {
        reader->overdue_end = reader->round_end;
    }
    publish_tail(reader);
}

bool take_late_record(struct ring_reader *reader, struct record *record) {
    for (u32 i = 0; i < reader->hole_count; i++) {
        if (is_committed(reader, reader->holes[i])) {
            *record = *record_at(reader, reader->holes[i]);
            reader->hole_count--;
            memmove(&reader->holes[i], &reader->holes[i + 1], (reader->hole_count - i) * sizeof reader->holes[i]);
            return true;
        }
    }
    return false;
}

static bool has_hole_at_place_of(const struct ring_reader *reader, u32 position) {
    for (u32 i = 0; i < reader->hole_count; i++) {
        if (reader->holes[i] % RING_SIZE == position % RING_SIZE) {
            return true;
        }
    }
    return false;
}

static void void_next_lap(const struct ring_reader *reader, u32 position) {
    reader->ring->has_voids = true;
    reader->ring->voided[position % RING_SIZE] = ticket_for(position + RING_SIZE);
}

/* For a tail that holds no record. False if its writer must be given more time. */
static bool may_pass_gap(struct ring_reader *reader) {
    u32 position = reader->tail;
    if (has_hole_at_place_of(reader, position)) {
        void_next_lap(reader, position);
        return true;
    }
    if (is_voided(reader->ring, position)) {
        return true;
    }
    if ((i32)(reader->overdue_end - position) <= 0) {
        return false;
    }
    if (reader->hole_count < MOST_HOLES) {
        reader->holes[reader->hole_count] = position;
        reader->hole_count++;
        void_next_lap(reader, position);
    }
    return true;
}

const struct record *next_record(struct ring_reader *reader) {
    while (reader->tail != reader->round_end) {
        if (is_committed(reader, reader->tail)) {
            return record_at(reader, reader->tail);
        }
        if (!may_pass_gap(reader)) {
            break;
        }
        reader->tail++;
    }
    publish_tail(reader);
    return NULL;
}

void pass_record(struct ring_reader *reader) {
    reader->tail++;
    if (reader->tail % RECORDS_BETWEEN_TAIL_STORES == 0) {
        publish_tail(reader);
    }
}
