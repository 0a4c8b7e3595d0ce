/* Make the real call, and record it. */
#include "hook.h"

enum { MONOTONIC = 1, MONOTONIC_COARSE = 6, FINE_CLOCKS = 1 << 0 | 1 << 1 | 1 << 4 | 1 << 7 | 1 << 11 };
enum { TIMESTAMPS = sizeof(word) == 4 ? F_GETTIME64 : F_GETTIME };

/* 0 if the clock could only be had from the kernel: the fallback site leaves our syscall out. */
static __attribute__((noinline)) u64 read_clock(word clock) {
    struct own_reading now;
    now.mark = mark_at(&now.mark, OUR_CALL);
    int usable = config.real[TIMESTAMPS] && (clock == MONOTONIC_COARSE || !(config.blind >> TIMESTAMPS & 1));
    int failed = !usable || (int)call_real(TIMESTAMPS, clock, (word)now.time, 0, 0, 0);
    now.mark = 0;
    return failed ? 0 : now.time[0] * 1000000000 + now.time[1];
}

u64 coarse_time(void) { return read_clock(MONOTONIC_COARSE); }

/* A thread may have been forbidden the counter. Reading it is safe where the call itself will. */
static int may_read_counter(u32 function, word first) {
    if (function <= F_GETTIME64 && (u32)first < CLOCKS && FINE_CLOCKS >> (u32)first & 1) return 1;
    return (function == F_GETTIMEOFDAY && first) || the_arena()->counter_safe;
}

static void take_pair(struct record *record, word address, int wide) {
    record->first = wide ? ((i64 *)address)[0] : ((long *)address)[0];
    record->second = wide ? ((i64 *)address)[1] : ((long *)address)[1];
}

/* Only what a successful call has just written is read, so this cannot fault. */
static void take_outputs(struct record *record, word a, word b, word c) {
    u32 function = record->function;
    if (takes_clock(function)) a = b, b = 0;
    record->flags |= (a ? HAS_FIRST : 0) | (b ? HAS_SECOND : 0);
    if (function == F_GETRANDOM) record->first = b, record->second = (u32)c;
    if (function >= F_TIME && function != F_GETCPU) return;
    if (record->result) return;
    if (function == F_GETCPU) {
        if (a) record->first = *(u32 *)a;
        if (b) record->second = *(u32 *)b;
        return;
    }
    if (a) take_pair(record, a, function == F_GETTIME64 || function == F_GETRES64);
    if (b) record->clock = (u16)((i32 *)b)[0] | (u32)((i32 *)b)[1] << 16;
}

long logged_call(struct saved *saved, volatile const word *mark, struct record *record) {
    u32 function = record->function, logged = config.mode & MODE_LOG && config.watched >> function & 1;
    int count = function == F_GETRANDOM ? 5 : function == F_GETCPU ? 3 : function == F_TIME ? 1 : 2;
#define ARGUMENT(n) (n < count ? argument(saved, n) : 0)
    word a = ARGUMENT(0), b = ARGUMENT(1), c = ARGUMENT(2), e = ARGUMENT(4);
    int timed = config.mode & MODE_DURATION, tells_time = !timed && function <= F_GETTIME64 && (u32)a == MONOTONIC;
    u64 start = logged && !tells_time && may_read_counter(function, a) ? read_clock(MONOTONIC) : 0;
    long result = call_real(function, a, b, c, ARGUMENT(3), e);
    if (!logged) return result;
    u64 end = start && timed ? read_clock(MONOTONIC) : 0;
    record->kind = KIND_VDSO;
    int fell = *mark == mark_at(mark, FALLEN_CALL);
    record->flags = (fell ? FELL : config.blind >> function & 1 ? FELL_UNKNOWN : 0) | (end ? TIMED : 0);
    record->duration = end - start;
    record->result = function == F_TIME || function == F_GETRANDOM ? result : (int)result;
    record->first = record->second = 0;
    take_outputs(record, a, b, c);
    if (function == F_GETRANDOM) record->clock = e == -1UL && !a && !b; /* the parameter query */
    if (tells_time && !record->result && !(record->flags & FELL_UNKNOWN))
        start = record->first * 1000000000 + record->second;
    if (!start) record->flags |= COARSE;
    record->time = start ?: coarse_time();
    return result;
}

/* Spinning is the only way to wait without a syscall. Once a wait has run out, none follows until the tracer moves. */
static __attribute__((noinline)) int wait_for_room(struct arena *arena) {
    u32 tail = LOAD(arena->tail);
    if (LOAD(arena->head) - tail < RING) return 1;
    if (!arena->patient || arena->gave_up == tail + 1) return 0;
    for (u64 start = coarse_time(); start && LOAD(arena->patient) && coarse_time() - start < PATIENCE;) {
        for (int i = 0; i < 64; i++) relax();
        if (LOAD(arena->tail) != tail) return 1;
    }
    arena->gave_up = tail + 1;
    return LOAD(arena->tail) != tail;
}

void publish(struct arena *arena, const struct record *from) {
    u32 ticket;
    struct record *to;
    while (!(to = reserve(arena, &ticket)))
        if (!wait_for_room(arena)) return;
    to->pid = from->pid, to->tid = from->tid, to->clock = from->clock;
    to->time = from->time, to->duration = from->duration;
    to->result = from->result, to->first = from->first, to->second = from->second;
    to->stack = from->stack, to->function = from->function, to->kind = from->kind, to->flags = from->flags;
    STORE(to->ticket, ticket);
}
