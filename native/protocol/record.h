/* One event of the log. `kind` says which member of the union holds, and `function` which of a call's values. */
#ifndef PROTOCOL_RECORD_H
#define PROTOCOL_RECORD_H

#include "protocol/functions.h"

enum kind {
    KIND_VDSO,     /* .call */
    KIND_HIDDEN,   /* .call: a syscall in the place of a vDSO that was hidden */
    KIND_VSYSCALL, /* .call, without values */
    KIND_SYSCALL,  /* .syscall */
    KIND_URING,    /* .uring */
    KIND_COUNT,
};

enum abi {
    ABI_NATIVE,
    ABI_COMPAT, /* the machine's 32-bit one */
    ABI_COUNT,
};

enum record_flag {
    RECORD_HAS_RESULT = 1 << 0,
    RECORD_HAS_DURATION = 1 << 1,
    RECORD_TIME_IS_COARSE = 1 << 2,
    RECORD_TIME_IS_UNKNOWN = 1 << 3, /* `time` is only when the tracer noticed the event */
    RECORD_FELL_BACK = 1 << 4,
    RECORD_MAY_HAVE_FALLEN_BACK = 1 << 5,
    RECORD_IS_UNFINISHED = 1 << 6,    /* it never returned, as against having a result that we do not know */
    RECORD_VDSO_WOULD_SERVE = 1 << 7, /* a syscall for a reading that this machine's vDSO gives without one */
};

enum { UNKNOWN_OPCODE = 1023 };

/* Of every function that takes a clock. */
struct clock_values {
    i64 seconds;
    i32 nanoseconds;
    i32 clock;
};

struct time_of_day_values {
    i64 seconds;
    i32 microseconds;
    i16 minutes_west;
    i16 daylight_saving;
};

struct cpu_values {
    u32 cpu;
    u32 node;
};

/* Never the random bytes. */
struct random_values {
    u64 length;
    u32 flags;
    bool is_parameter_query;
};

struct call_event {
    u16 function;
    u16 given; /* a bit for each argument that is not 0, which tells an output that was asked for from NULL */
    u32 stack; /* its outermost node; 0 if none was taken */
    union {
        struct clock_values clock;
        struct time_of_day_values time_of_day;
        struct cpu_values cpu;
        struct random_values random;
    };
};

struct syscall_event {
    u32 abi;
    u32 number;
    u32 stack;     /* as a call's */
    u32 has_clock; /* it is what a function that takes a clock falls back to */
    i32 clock;
};

/* Why an operation has UNKNOWN_OPCODE. */
enum unread {
    UNREAD_NONE,
    UNREAD_POLLED,
    UNREAD_POLLED_AND_MIXED,
    UNREAD_TOO_NEW,
    UNREAD_NOT_DESCRIBED,
    UNREAD_WHICH_RING,
    UNREAD_NO_ACCESS,
    UNREAD_CHANGED,
};

struct uring_event {
    u32 opcode;
    u32 unread;
};

struct record {
    u32 ticket; /* its position in the ring, plus one. Stored last, which commits the record */
    u16 kind;
    u16 flags;
    u32 pid; /* 0 if it could not be told, as for `tid` */
    u32 tid;
    u64 time; /* the tracer's CLOCK_MONOTONIC; 0 if no clock could be read */
    u64 duration;
    i64 result; /* an error is -errno */
    union {
        struct call_event call;
        struct syscall_event syscall;
        struct uring_event uring;
    };
};

_Static_assert(sizeof(struct record) == CACHE_LINE, "two writers should not share a cache line");

static inline bool is_call(u32 kind) {
    return kind == KIND_VDSO || kind == KIND_HIDDEN || kind == KIND_VSYSCALL;
}

static inline bool has_values(u32 kind) {
    return kind == KIND_VDSO || kind == KIND_HIDDEN;
}

/* 0 for a kind that has none. */
static inline u32 stack_of(const struct record *record) {
    if (record->kind == KIND_SYSCALL) {
        return record->syscall.stack;
    }
    if (record->kind == KIND_VDSO) {
        return record->call.stack;
    }
    return 0;
}

static inline bool is_error(i64 result) {
    return result < 0 && result >= -LARGEST_ERRNO;
}

static inline bool has_succeeded(const struct record *record) {
    return (record->flags & RECORD_HAS_RESULT) && !is_error(record->result);
}

#endif
