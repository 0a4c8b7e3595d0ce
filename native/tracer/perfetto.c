/* A record as packets of Perfetto's protobuf format. The field numbers are those of its perfetto_trace.proto. */
#include "tracer.h"

#include "text.h"

enum { TRACE_PACKET = 1, PACKET_TIME = 8, PACKET_SEQUENCE = 10, PACKET_EVENT = 11, PACKET_TRACK = 60 };
enum { TRACK_UUID = 1, TRACK_NAME = 2, TRACK_PROCESS = 3, TRACK_THREAD = 4, TRACK_PARENT = 5 };
enum { OWNER_PID = 1, OWNER_TID = 2, THREAD_NAME = 5, PROCESS_NAME = 6 };
enum { EVENT_NOTE = 4, EVENT_TYPE = 9, EVENT_TRACK = 11, EVENT_CATEGORY = 22, EVENT_NAME = 23 };
enum { NOTE_BOOLEAN = 2, NOTE_INTEGER = 4, NOTE_STRING = 6, NOTE_NAME = 10 };
enum { BEGIN = 1, END = 2, INSTANT = 3 };

static char *put_varint(char *p, u64 value) {
    for (; value >= 128; value >>= 7) *p++ = value | 128;
    *p++ = value;
    return p;
}

static char *put_integer(char *p, int field, u64 value) { return put_varint(put_varint(p, field << 3), value); }

/* The length is filled in afterwards, as a varint of always three bytes. */
#define NESTED(field) \
    for (char *start_ = (p = put_varint(p, field << 3 | 2) + 3); start_; put_length(start_, p - start_), start_ = NULL)
static void put_length(char *start, size_t size) {
    start[-3] = size | 128, start[-2] = size >> 7 | 128, start[-1] = size >> 14;
}
#define PACKET()         \
    NESTED(TRACE_PACKET) \
        if ((p = put_integer(p, PACKET_SEQUENCE, 1)))
#define STRING(field, text) \
    NESTED(field) p = stpcpy(p, text)
#define NOTE(name, value)        \
    NESTED(EVENT_NOTE) {         \
        STRING(NOTE_NAME, name); \
        value;                   \
    }

static u64 track_of(const struct record *r) { return (u64)r->pid << 32 | (r->tid ?: r->flags & UNTIMED ? -2u : -1u); }

static char *put_tracks(char *p, const struct record *r, const char *name) {
    u64 process = (u64)r->pid << 32;
    if (r->pid)
        PACKET()
            NESTED(PACKET_TRACK) {
                p = put_integer(p, TRACK_UUID, process);
                NESTED(TRACK_PROCESS) {
                    p = put_integer(p, OWNER_PID, r->pid);
                    if (*name) STRING(PROCESS_NAME, name);
                }
            }
    PACKET()
        NESTED(PACKET_TRACK) {
            p = put_integer(p, TRACK_UUID, track_of(r));
            if (r->tid)
                NESTED(TRACK_THREAD) {
                    p = put_integer(put_integer(p, OWNER_PID, r->pid), OWNER_TID, r->tid);
                    if (*name) STRING(THREAD_NAME, name);
                }
            if (!r->tid) STRING(TRACK_NAME, r->flags & UNTIMED ? "polled io_uring, when noticed" : "unknown thread");
            if (!r->tid && r->pid) p = put_integer(p, TRACK_PARENT, process);
        }
    return p;
}

char *put_packets(char *p, const struct record *r, const struct region *region) {
    static struct {
        u64 track;
        char name[sizeof region->name];
    } described[4096];
    __typeof__(*described) *last = &described[(r->tid + r->pid) % COUNT(described)];
    if (last->track != track_of(r) || strcmp(last->name, region->name))
        p = put_tracks(p, r, strcpy(last->name, region->name));
    last->track = track_of(r);
    PACKET() {
        p = put_integer(p, PACKET_TIME, r->time);
        NESTED(PACKET_EVENT) {
            p = put_integer(put_integer(p, EVENT_TYPE, r->flags & TIMED ? BEGIN : INSTANT), EVENT_TRACK, track_of(r));
            STRING(EVENT_CATEGORY, kind_names[r->kind]);
            NESTED(EVENT_NAME) p = put_function(p, r);
            if (r->kind <= KIND_HIDDEN && takes_clock(r->function))
                NOTE("clock", NESTED(NOTE_STRING) p = put_name(p, NAMES_CLOCK, r->clock));
            if (!(r->flags & NO_RESULT)) NOTE("result", p = put_integer(p, NOTE_INTEGER, r->result));
            if (r->flags & FELL) NOTE("fell_back", p = put_integer(p, NOTE_BOOLEAN, 1));
            if (r->flags & COARSE) NOTE("time_coarse", p = put_integer(p, NOTE_BOOLEAN, 1));
            if (options.mode & MODE_STACK && r->kind == KIND_VDSO)
                NOTE("stack", NESTED(NOTE_STRING) p = put_stack(p, r, region));
        }
    }
    if (r->flags & TIMED)
        PACKET() {
            p = put_integer(p, PACKET_TIME, r->time + r->duration);
            NESTED(PACKET_EVENT) p = put_integer(put_integer(p, EVENT_TYPE, END), EVENT_TRACK, track_of(r));
        }
    return p;
}
