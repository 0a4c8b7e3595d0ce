/* The forms in which syscalls take and give times. Here every time is a number of nanoseconds. */
#ifndef WARP_TIMES_H
#define WARP_TIMES_H

#include "tracer/warp/call.h"

/* The bytes of up to two times, as a timer's setting or a file's stamps have. */
struct encoded_times {
    size_t size;
    u8 bytes[4 * sizeof(u64)];
};

/* The two times of a timer's setting, in their order. */
enum { TIMER_INTERVAL, TIMER_VALUE, TIMES_IN_SETTING };

/* The seconds and the rest of one time, as they lie in memory. */
struct time_fields {
    i64 seconds;
    i64 fraction;
};

size_t size_of_time(enum time_format format, enum abi abi);

/* The smallest difference that the format can hold. */
i64 unit_of(enum time_format format);

/* To a whole number of the format's units. */
i64 round_up(enum time_format format, i64 time);

/* The latest time that the format can hold. */
i64 latest_time(enum time_format format, enum abi abi);

struct time_fields decode_fields(enum time_format format, enum abi abi, const u8 *bytes);
void add_fields(struct encoded_times *encoded, enum time_format format, enum abi abi, struct time_fields fields);

/* False if the kernel would refuse the time, as it does a negative one. A very late one becomes END_OF_TIME. */
bool time_of_fields(enum time_format format, struct time_fields fields, i64 *time);

/* Rounded down. Seconds that do not fit lose their upper half, as in the kernel. */
void add_time(struct encoded_times *encoded, enum time_format format, enum abi abi, i64 time);

/* These take `count` times in a row, which is 1 or 2. The first two fail where the kernel would. */
bool read_times(const struct call *call, enum time_format format, word address, i64 *times, int count);
bool write_times(const struct call *call, enum time_format format, word address, const i64 *times, int count);

/* For the kernel to wait by. Each time is rounded up, and is at most the latest that the format holds. */
struct encoded_times encode_timeouts(enum time_format format, enum abi abi, const i64 *times, int count);
word copy_timeouts_to_stack(struct call *call, enum time_format format, const i64 *times, int count);

#endif
