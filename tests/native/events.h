/* Names and records for the tests of the sinks. */
#ifndef TESTS_EVENTS_H
#define TESTS_EVENTS_H

#include "tracer/sinks/sink.h"

enum { SOME_PID = 10, SOME_TID = 11, SOME_TIME = 1500 };

#define NAME(kind, value, word)                                                                   \
    {                                                                                             \
        .table = NAME_TABLE_##kind, .number = (value), .size = sizeof(word) - 1, .text = { word } \
    }

static inline void add_usual_names(struct names *names) {
    static const struct name list[] = {
        NAME(FUNCTION, FUNCTION_CLOCK_GETTIME, "clock_gettime"),
        NAME(FUNCTION, FUNCTION_CLOCK_GETTIME64, "clock_gettime64"),
        NAME(FUNCTION, FUNCTION_CLOCK_GETRES, "clock_getres"),
        NAME(FUNCTION, FUNCTION_CLOCK_GETRES_TIME64, "clock_getres_time64"),
        NAME(FUNCTION, FUNCTION_GETTIMEOFDAY, "gettimeofday"),
        NAME(FUNCTION, FUNCTION_TIME, "time"),
        NAME(FUNCTION, FUNCTION_GETCPU, "getcpu"),
        NAME(FUNCTION, FUNCTION_GETRANDOM, "getrandom"),
        NAME(CLOCK, 1, "CLOCK_MONOTONIC"),
        NAME(ERRNO, 22, "EINVAL"),
        NAME(OPCODE, 1, "readv"),
        NAME(NATIVE_SYSCALL, 1, "write"),
        NAME(COMPAT_SYSCALL, 1, "exit"),
    };
    names_add(names, list, LENGTH_OF(list));
}

/* It has returned 0. */
static inline struct record record_of(enum kind kind) {
    return (struct record){
        .kind = kind, .flags = RECORD_HAS_RESULT, .pid = SOME_PID, .tid = SOME_TID, .time = SOME_TIME};
}

static inline struct record call_of(enum function function, u16 given) {
    struct record record = record_of(KIND_VDSO);
    record.call.function = function;
    record.call.given = given;
    return record;
}

#endif
