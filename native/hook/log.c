#include "hook/log.h"

#include "hook/identity.h"
#include "protocol/capture.h"

enum { SPINS_BETWEEN_LOOKS = 64 };

static bool may_read_counter(u32 function, word first_argument) {
    return reads_counter(function, first_argument) || live_settings().counter_is_safe;
}

/* Then the call's own output is its timestamp, which saves a reading. */
static bool tells_own_time(u32 function, word first_argument) {
    return is_clock_gettime(function) && (u32)first_argument == ID_OF_CLOCK_MONOTONIC && !in_mode(MODE_DURATION);
}

static i64 read_own_integer(int tid, word address, u32 size) {
    (void)tid;
    if (size == sizeof(i64)) {
        return *(const i64 *)address;
    }
    return *(const i32 *)address;
}

static void record_outcome(struct record *record, const word arguments[MOST_ARGUMENTS], bool fell_back) {
    u32 function = record->call.function;
    record->flags |= RECORD_HAS_RESULT;
    if (fell_back) {
        record->flags |= RECORD_FELL_BACK;
    } else if (is_blind(function)) {
        record->flags |= RECORD_MAY_HAVE_FALLEN_BACK;
    }
    if (record->result == 0) {
        const struct caller_memory memory = {.read_integer = read_own_integer, .word_size = sizeof(word)};
        capture_outputs(&record->call, arguments, &memory);
    }
}

void call_and_record(struct hook_frame *frame, u32 function, const word arguments[MOST_ARGUMENTS]) {
    struct record *record = &frame->record;
    record->kind = KIND_VDSO;
    record->flags = 0;
    record->time = 0;
    record->duration = 0;
    record->call = (struct call_event){.function = (u16)function};
    capture_inputs(&record->call, arguments);

    bool is_own_timestamp = tells_own_time(function, arguments[0]);
    if (!is_own_timestamp && may_read_counter(function, arguments[0])) {
        record->time = fine_time(frame);
    }
    call_for_program(frame, function, arguments);
    if (record->time != 0 && in_mode(MODE_DURATION)) {
        u64 end = fine_time(frame);
        if (end != 0) {
            record->duration = end - record->time;
            record->flags |= RECORD_HAS_DURATION;
        }
    }
    record_outcome(record, arguments, progress_of(frame)->fell_back);

    if (is_own_timestamp && record->result == 0 && !(record->flags & RECORD_MAY_HAVE_FALLEN_BACK)) {
        record->time = record->call.clock.seconds * SECOND + record->call.clock.nanoseconds;
    }
    if (record->time == 0) {
        record->time = coarse_time(frame);
        record->flags |= RECORD_TIME_IS_COARSE;
    }
    if (record->time != 0) {
        record->time -= the_arena()->slots[own_space()].clock_offset;
    }
}

static bool wait_for_room(struct hook_frame *frame, struct arena *arena) {
    struct ring *ring = &arena->ring;
    u32 tail = LOAD(ring->tail);
    if (LOAD(ring->head) - tail < RING_SIZE) {
        return true;
    }
    if (!live_settings().is_patient || !may_spin(arena) || ring_is_stuck(ring)) {
        return false;
    }
    u64 start = coarse_time(frame);
    while (start != 0 && live_settings().is_patient && may_spin(arena) && coarse_time(frame) - start < PATIENCE) {
        for (int spin = 0; spin < SPINS_BETWEEN_LOOKS; spin++) {
            relax();
        }
        if (LOAD(ring->tail) != tail) {
            return true;
        }
    }
    ring->gave_up_at = ticket_for(tail);
    return LOAD(ring->tail) != tail;
}

void publish(struct hook_frame *frame) {
    struct arena *arena = the_arena();
    while (!ring_reserve_visibly(&arena->ring, &frame->reservation)) {
        if (!wait_for_room(frame, arena)) {
            return;
        }
    }
    ring_commit(&arena->ring, frame->reservation.position, &frame->record);
}
