/* Take a call's inputs and outputs into its record. The hook does so for a vDSO call, and the tracer for the
 * syscall that stands in for one; each brings its own way to read the caller's memory. */
#ifndef PROTOCOL_CAPTURE_H
#define PROTOCOL_CAPTURE_H

#include "protocol/record.h"

struct caller_memory {
    i64 (*read_integer)(int tid, word address, u32 size); /* signed, of 4 or 8 bytes */
    int tid;
    u32 word_size;
};

enum { GETRANDOM_BUFFER, GETRANDOM_LENGTH, GETRANDOM_FLAGS, GETRANDOM_STATE, GETRANDOM_STATE_LENGTH };

static inline void capture_inputs(struct call_event *call, const word arguments[MOST_ARGUMENTS]) {
    call->given = 0;
    for (u32 i = 0; i < traits_of(call->function)->argument_count; i++) {
        if (arguments[i] != 0) {
            call->given |= 1U << i;
        }
    }
    if (takes_clock(call->function)) {
        call->clock.clock = (i32)arguments[0];
    } else if (call->function == FUNCTION_GETRANDOM) {
        bool wants_no_bytes = arguments[GETRANDOM_BUFFER] == 0 && arguments[GETRANDOM_LENGTH] == 0;
        call->random.length = arguments[GETRANDOM_LENGTH];
        call->random.flags = (u32)arguments[GETRANDOM_FLAGS];
        call->random.is_parameter_query = wants_no_bytes && arguments[GETRANDOM_STATE_LENGTH] == ~0UL;
    }
}

/* One field of an output struct whose fields all have `size` bytes; 0 if the output was not asked for. */
ALWAYS_INLINE i64 output_field(const struct caller_memory *memory, word output, word index, u32 size) {
    if (output == 0) {
        return 0;
    }
    return memory->read_integer(memory->tid, output + index * size, size);
}

/* Only for a call that has succeeded: it has just written what is read here. */
ALWAYS_INLINE void capture_outputs(struct call_event *call, const word arguments[MOST_ARGUMENTS],
                                   const struct caller_memory *memory) {
    u32 size = memory->word_size;
    if (traits_of(call->function)->has_wide_timespec) {
        size = sizeof(i64);
    }
    if (takes_clock(call->function)) {
        call->clock.seconds = output_field(memory, arguments[1], 0, size);
        call->clock.nanoseconds = (i32)output_field(memory, arguments[1], 1, size);
    } else if (call->function == FUNCTION_GETTIMEOFDAY) {
        call->time_of_day.seconds = output_field(memory, arguments[0], 0, size);
        call->time_of_day.microseconds = (i32)output_field(memory, arguments[0], 1, size);
        call->time_of_day.minutes_west = (i16)output_field(memory, arguments[1], 0, sizeof(i32));
        call->time_of_day.daylight_saving = (i16)output_field(memory, arguments[1], 1, sizeof(i32));
    } else if (call->function == FUNCTION_GETCPU) {
        call->cpu.cpu = (u32)output_field(memory, arguments[0], 0, sizeof(u32));
        call->cpu.node = (u32)output_field(memory, arguments[1], 0, sizeof(u32));
    }
}

#endif
