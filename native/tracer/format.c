/* A record as a line of text, in strace's manner, or of JSON. */
#include "tracer.h"

#include <time.h>

#include "text.h"

const char *const kind_names[] = {"vdso", "syscall", "syscall", "vsyscall", "io_uring"};

static bool is_decoded(const struct record *r) { return r->kind == KIND_VDSO || r->kind == KIND_HIDDEN; }
static bool has_failed(const struct record *r) { return r->result < 0 && r->result > -4096; }

char *put_function(char *p, const struct record *r) {
    int table = r->kind == KIND_SYSCALL ? NAMES_SYSCALL + r->clock
                : r->kind == KIND_URING ? NAMES_URING
                                        : NAMES_FUNCTION;
    if (!name_of(table, r->function)) r->kind == KIND_SYSCALL ? PUT("syscall_") : PUT("op_");
    return put_name(p, table, r->function);
}

static char *put_seconds(char *p, u64 nanoseconds) {
    p = put_digits(p, nanoseconds / SECOND, 1);
    *p++ = '.';
    return put_digits(p, nanoseconds % SECOND, 9);
}

static char *put_stamp(char *p, const struct record *r) {
    static u64 previous;
    static time_t shown = -1;
    static char clock[16];
    u64 wall = r->time - options.start_ns + options.wall_ns;
    if (r->flags & COARSE && options.stamp != STAMP_SECONDS) *p++ = '~';
    if (options.stamp == STAMP_RELATIVE) {
        if (previous && r->time < previous) *p++ = '-';
        p = put_seconds(p, previous ? (u64)llabs((i64)(r->time - previous)) : 0);
        previous = r->time;
        return p;
    }
    if (shown != (time_t)(wall / SECOND)) {
        struct tm parts = {0};
        shown = wall / SECOND;
        localtime_r(&shown, &parts);
        strftime(clock, sizeof clock, "%H:%M:%S.", &parts);
    }
    p = mempcpy(p, clock, options.stamp == STAMP_SECONDS ? 8 : 9);
    return options.stamp == STAMP_SECONDS ? p : put_digits(p, wall % SECOND / 1000, 6);
}

#define FIELD_OF(label, value) (PUT(label), p = put_number(p, value))
#define WEST(r) ((__INT16_TYPE__)(r)->clock)
#define DST(r) ((r)->clock >> 16)

static char *put_arguments(char *p, const struct record *r) {
    bool good = !has_failed(r) && !(r->flags & NO_RESULT);
    bool first = good && r->flags & HAS_FIRST, second = good && r->flags & HAS_SECOND;
#define ABSENT(flag) (r->flags & flag ? PUT("...") : PUT("NULL"))
    switch (r->function) {
    case F_GETTIMEOFDAY:
        first ? FIELD_OF("{tv_sec=", r->first), FIELD_OF(", tv_usec=", r->second), PUT("}") : ABSENT(HAS_FIRST);
        PUT(", ");
        second       ? FIELD_OF("{tz_minuteswest=", WEST(r)), FIELD_OF(", tz_dsttime=", DST(r)),
            PUT("}") : ABSENT(HAS_SECOND);
        return p;
    case F_TIME: first ? FIELD_OF("[", r->result), PUT("]") : ABSENT(HAS_FIRST); return p;
    case F_GETCPU:
        first ? FIELD_OF("[", r->first), PUT("]") : ABSENT(HAS_FIRST);
        PUT(", ");
        second ? FIELD_OF("[", r->second), PUT("]") : ABSENT(HAS_SECOND);
        return p;
    case F_GETRANDOM:
        r->clock ? PUT("/* parameter query */")
                 : (ABSENT(HAS_FIRST), FIELD_OF(", ", r->first), FIELD_OF(", ", r->second));
        return p;
    }
    p = put_name(p, NAMES_CLOCK, r->clock);
    first        ? FIELD_OF(", {tv_sec=", r->first), FIELD_OF(", tv_nsec=", r->second),
        PUT("}") : (PUT(", "), ABSENT(HAS_FIRST));
    return p;
}

static char *put_text(char *p, const struct record *r) {
    r->tid ? FIELD_OF("[pid ", r->tid), PUT("] ") : PUT("[pid ?] ");
    if (options.stamp) r->flags &UNTIMED ? PUT("?") : (p = put_stamp(p, r)), PUT(" ");
    p = put_function(p, r);
    PUT("(");
    is_decoded(r) ? p = put_arguments(p, r) : PUT("...");
    PUT(") = ");
    if (r->flags & NO_RESULT) PUT("?");
    else if (has_failed(r)) PUT("-1 "), p = put_name(p, NAMES_ERRNO, -r->result);
    else p = put_number(p, r->result);
    if (options.mode & MODE_DURATION) PUT(" <"), r->flags &TIMED ? p = put_seconds(p, r->duration) : PUT("?"), PUT(">");
    if (r->kind == KIND_VDSO && r->flags & FELL) PUT(" [fell back to a syscall]");
    if (r->kind == KIND_HIDDEN || r->kind == KIND_SYSCALL) PUT(" [syscall]");
    if (r->kind == KIND_VSYSCALL) PUT(" [vsyscall]");
    if (r->kind == KIND_URING) PUT(" [io_uring]");
    return p;
}

static char *put_value(char *p, const struct record *r) {
    char *start = p;
    if (is_decoded(r) && !has_failed(r) && !(r->flags & NO_RESULT)) {
        bool first = r->flags & HAS_FIRST, second = r->flags & HAS_SECOND;
        if (takes_clock(r->function) && first) FIELD_OF(",\"tv_sec\":", r->first), FIELD_OF(",\"tv_nsec\":", r->second);
        if (r->function == F_GETTIMEOFDAY && first)
            FIELD_OF(",\"tv_sec\":", r->first), FIELD_OF(",\"tv_usec\":", r->second);
        if (r->function == F_GETTIMEOFDAY && second)
            FIELD_OF(",\"tz_minuteswest\":", WEST(r)), FIELD_OF(",\"tz_dsttime\":", DST(r));
        if (r->function == F_TIME) FIELD_OF(",\"time\":", r->result);
        if (r->function == F_GETCPU && first) FIELD_OF(",\"cpu\":", r->first);
        if (r->function == F_GETCPU && second) FIELD_OF(",\"node\":", r->second);
        if (r->function == F_GETRANDOM)
            r->clock ? PUT(",\"query\":true")
                     : (FIELD_OF(",\"length\":", r->first), FIELD_OF(",\"flags\":", r->second));
    }
    p += p == start;
    *start = '{';
    return PUT("}");
}

static char *put_json(char *p, const struct record *r) {
#define NULLABLE(label, known, value) ((known) ? FIELD_OF(label, value) : PUT(label "null"))
    NULLABLE("{\"time_ns\":", !(r->flags & UNTIMED), r->time - options.start_ns);
    NULLABLE(",\"pid\":", r->pid, r->pid);
    NULLABLE(",\"tid\":", r->tid, r->tid);
    PUT(",\"kind\":\""), p = stpcpy(p, kind_names[r->kind]);
    PUT("\",\"function\":\""), p = put_function(p, r);
    if (is_decoded(r) && takes_clock(r->function))
        PUT("\",\"clock\":\""), p = put_name(p, NAMES_CLOCK, r->clock), PUT("\"");
    else PUT("\",\"clock\":null");
    NULLABLE(",\"result\":", !(r->flags & NO_RESULT), r->result);
    PUT(",\"value\":"), p = put_value(p, r);
    r->flags &FELL            ? PUT(",\"fell_back\":true")
    : r->flags & FELL_UNKNOWN ? PUT(",\"fell_back\":null")
                              : PUT(",\"fell_back\":false");
    r->flags &COARSE ? PUT(",\"time_coarse\":true") : PUT(",\"time_coarse\":false");
    if (options.mode & MODE_DURATION) NULLABLE(",\"duration_ns\":", r->flags & TIMED, r->duration);
    return p;
}

/* Innermost first. In JSON the frames are a list, and otherwise lines. */
char *put_stack(char *p, const struct record *r, const struct region *region) {
    u32 frames[MAX_DEPTH + 1];
    int count = frames_of(region->arena, r->stack, frames), cut = frames[0] <= FRAME_TOO_DEEP;
    if (options.format != JSON) {
        while (count--) p = stpcpy(p, frame_text(frames[count]));
        return p;
    }
    PUT(",\"stack\":[");
    for (int i = count - 1; i >= cut; i--) p = stpcpy(p, frame_text(frames[i])), p = stpcpy(p, i > cut ? "," : "");
    return cut ? PUT("],\"stack_complete\":false") : PUT("],\"stack_complete\":true");
}

void format_record(const struct record *r, struct region *region) {
    static bool told_of_coarse;
    if (r->kind > KIND_URING || (is_decoded(r) && r->function >= FUNCTIONS)) return;
    if (r->kind == KIND_SYSCALL && (u32)r->clock >= ABIS) return;
    if (r->flags & COARSE && !told_of_coarse) told_of_coarse = true, tell("coarse");
    bool has_stack = options.mode & MODE_STACK && r->kind == KIND_VDSO;
    char *p = output_room(1024 + has_stack * (MAX_DEPTH + 1) * (MAX_FRAME_TEXT + 1));
    if (options.format == PERFETTO) {
        p = put_packets(p, r, region);
    } else {
        p = options.format == JSON ? put_json(p, r) : put_text(p, r);
        if (has_stack) p = put_stack(p, r, region);
        options.format == JSON ? PUT("}\n") : PUT("\n");
    }
    output_advance(p);
}
