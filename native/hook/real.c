#include "hook/real.h"

/* No vDSO function has more than this between its caller's frame and a syscall. */
enum { DEEPEST_VDSO_FRAMES = 1024 };

enum mark { MARK_PROGRAMS_CALL, MARK_FALLEN_CALL, MARK_OWN_READING };

struct own_reading {
    volatile word mark;
    i64 seconds;
    i64 nanoseconds;
};

/* It depends on its own address, so that no copy and no ordinary value passes for a mark. */
static word mark_at(const volatile word *place, enum mark mark) {
    return (word)place ^ (word)MAGIC ^ mark;
}

static long call_real(u32 function, word first, word second, word third, word fourth, word fifth) {
    typedef long vdso_function(word, word, word, word, word);
    vdso_function *real = (vdso_function *)((word)&config + config.layout.real[function]);
    return real(first, second, third, fourth, fifth);
}

struct outcome call_for_program(u32 function, const word arguments[MOST_ARGUMENTS]) {
    volatile word mark = 0;
    mark = mark_at(&mark, MARK_PROGRAMS_CALL);
    long result = call_real(function, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4]);
    bool fell_back = mark == mark_at(&mark, MARK_FALLEN_CALL);
    mark = 0;
    return (struct outcome){.result = result, .fell_back = fell_back};
}

static u32 function_for_timestamps(void) {
    if (sizeof(word) < sizeof(i64)) {
        return FUNCTION_CLOCK_GETTIME64;
    }
    return FUNCTION_CLOCK_GETTIME;
}

static u64 read_clock(word clock) {
    if (!is_hooked(function_for_timestamps())) {
        return 0;
    }
    struct own_reading reading;
    reading.mark = mark_at(&reading.mark, MARK_OWN_READING);
    int failed = (int)call_real(function_for_timestamps(), clock, (word)&reading.seconds, 0, 0, 0);
    reading.mark = 0;
    if (failed) {
        return 0;
    }
    return reading.seconds * SECOND + reading.nanoseconds;
}

u64 fine_time(void) {
    /* It might fall back at a syscall that we cannot hold back. */
    if (is_blind(function_for_timestamps())) {
        return 0;
    }
    return read_clock(ID_OF_CLOCK_MONOTONIC);
}

u64 coarse_time(void) {
    return read_clock(ID_OF_CLOCK_MONOTONIC_COARSE);
}

bool note_fallback(const struct saved *saved) {
    word bottom = (word)saved->above;
    for (word address = bottom; address < bottom + DEEPEST_VDSO_FRAMES; address += sizeof(word)) {
        volatile word *place = (volatile word *)address;
        if (*place == mark_at(place, MARK_PROGRAMS_CALL) || *place == mark_at(place, MARK_FALLEN_CALL)) {
            *place = mark_at(place, MARK_FALLEN_CALL);
            return false;
        }
        /* A longjmp can leave a mark behind, so ours must also lie where the syscall would write. */
        bool is_written_here = syscall_argument_of(saved, 1) == address + offsetof(struct own_reading, seconds);
        if (*place == mark_at(place, MARK_OWN_READING) && is_written_here) {
            return true;
        }
    }
    return false;
}
