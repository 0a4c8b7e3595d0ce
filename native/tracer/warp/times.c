#include "tracer/warp/times.h"

#include <stdint.h>
#include <string.h>

#include "tracer/warp/memory.h"

static size_t size_of_field(enum time_format format, enum abi abi) {
    if (format == TIME_AS_WIDE_TIMESPEC || format == TIME_AS_WIDE_TIMEVAL) {
        return sizeof(u64);
    }
    return word_size_of(abi);
}

size_t size_of_time(enum time_format format, enum abi abi) {
    if (format == TIME_AS_TIME_T) {
        return size_of_field(format, abi);
    }
    return 2 * size_of_field(format, abi);
}

i64 unit_of(enum time_format format) {
    switch (format) {
    case TIME_AS_TIMESPEC:
    case TIME_AS_WIDE_TIMESPEC:
        return 1;
    case TIME_AS_TIMEVAL:
    case TIME_AS_WIDE_TIMEVAL:
        return MICROSECOND;
    case TIME_AS_MILLISECONDS:
        return MILLISECOND;
    default:
        return SECOND;
    }
}

i64 latest_time(enum time_format format, enum abi abi) {
    if (format == TIME_AS_MILLISECONDS) {
        return INT32_MAX * (i64)MILLISECOND;
    }
    if (format == TIME_AS_SECONDS || size_of_field(format, abi) == sizeof(i32)) {
        return INT32_MAX * (i64)SECOND;
    }
    return END_OF_TIME;
}

i64 round_up(enum time_format format, i64 time) {
    i64 unit = unit_of(format);
    if (time > END_OF_TIME - unit) {
        return time;
    }
    return (time + unit - 1) / unit * unit;
}

static i64 decode_field(const u8 *bytes, size_t size) {
    i64 value = 0;
    memcpy(&value, bytes, size);
    if (size == sizeof(i32)) {
        return (i32)value;
    }
    return value;
}

struct time_fields decode_fields(enum time_format format, enum abi abi, const u8 *bytes) {
    size_t size = size_of_field(format, abi);
    struct time_fields fields = {.seconds = decode_field(bytes, size)};
    /* In a 32-bit program's wide timespec, the upper half of the nanoseconds is padding. */
    if (format != TIME_AS_TIME_T) {
        fields.fraction = decode_field(bytes + size, word_size_of(abi));
    }
    return fields;
}

void add_fields(struct encoded_times *encoded, enum time_format format, enum abi abi, struct time_fields fields) {
    size_t size = size_of_field(format, abi);
    memcpy(encoded->bytes + encoded->size, &fields.seconds, size);
    if (format != TIME_AS_TIME_T) {
        memcpy(encoded->bytes + encoded->size + size, &fields.fraction, size);
    }
    encoded->size += size_of_time(format, abi);
}

bool time_of_fields(enum time_format format, struct time_fields fields, i64 *time) {
    i64 unit = unit_of(format);
    if (fields.seconds < 0 || fields.fraction < 0 || fields.fraction >= (i64)SECOND / unit) {
        return false;
    }
    *time = END_OF_TIME;
    if (fields.seconds < END_OF_TIME / (i64)SECOND) {
        *time = fields.seconds * (i64)SECOND + fields.fraction * unit;
    }
    return true;
}

void add_time(struct encoded_times *encoded, enum time_format format, enum abi abi, i64 time) {
    struct time_fields fields = {.seconds = time / (i64)SECOND, .fraction = time % (i64)SECOND / unit_of(format)};
    add_fields(encoded, format, abi, fields);
}

/* Unlike other syscalls, select takes any number of microseconds. */
static struct time_fields carry_microseconds(struct time_fields fields) {
    const i64 in_second = SECOND / MICROSECOND;
    if (fields.seconds < END_OF_TIME / (i64)SECOND) {
        fields.seconds += fields.fraction / in_second;
        fields.fraction %= in_second;
    }
    return fields;
}

bool read_times(const struct call *call, enum time_format format, word address, i64 *times, int count) {
    enum abi abi = call->syscall.abi;
    size_t size = size_of_time(format, abi);
    struct encoded_times encoded;
    if (address == 0 || !read_memory(call->session, call->task, address, encoded.bytes, count * size)) {
        return false;
    }
    for (int i = 0; i < count; i++) {
        struct time_fields fields = decode_fields(format, abi, encoded.bytes + i * size);
        if (call->syscall.known == KNOWN_SELECT && fields.seconds >= 0) {
            fields = carry_microseconds(fields);
        }
        if (!time_of_fields(format, fields, &times[i])) {
            return false;
        }
    }
    return true;
}

bool write_times(const struct call *call, enum time_format format, word address, const i64 *times, int count) {
    struct encoded_times encoded = {0};
    for (int i = 0; i < count; i++) {
        add_time(&encoded, format, call->syscall.abi, times[i]);
    }
    return write_memory(call->session, call->task, address, encoded.bytes, encoded.size);
}

struct encoded_times encode_timeouts(enum time_format format, enum abi abi, const i64 *times, int count) {
    struct encoded_times encoded = {0};
    for (int i = 0; i < count; i++) {
        i64 time = round_up(format, times[i]);
        if (time > latest_time(format, abi)) {
            time = latest_time(format, abi);
        }
        add_time(&encoded, format, abi, time);
    }
    return encoded;
}

word copy_timeouts_to_stack(struct call *call, enum time_format format, const i64 *times, int count) {
    struct encoded_times encoded = encode_timeouts(format, call->syscall.abi, times, count);
    return copy_to_stack(call, encoded.bytes, encoded.size);
}
