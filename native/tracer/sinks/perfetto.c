/* An event as packets of Perfetto's protobuf format. The field numbers are those of its perfetto_trace.proto. */
#include <ctype.h>

#include "common/memory.h"
#include "tracer/sinks/protobuf.h"
#include "tracer/sinks/words.h"

enum { TRACE_PACKET = 1, PACKET_TIME = 8, PACKET_SEQUENCE = 10, PACKET_EVENT = 11, PACKET_TRACK = 60 };
enum { TRACK_UUID = 1, TRACK_NAME = 2, TRACK_PROCESS = 3, TRACK_THREAD = 4, TRACK_PARENT = 5 };
enum { OWNER_PID = 1, OWNER_TID = 2, THREAD_NAME = 5, PROCESS_NAME = 6 };
enum { EVENT_NOTE = 4, EVENT_TYPE = 9, EVENT_TRACK = 11, EVENT_CATEGORY = 22, EVENT_NAME = 23 };
enum { NOTE_BOOLEAN = 2, NOTE_INTEGER = 4, NOTE_STRING = 6, NOTE_NAME = 10 };
enum { TYPE_BEGIN = 1, TYPE_END = 2, TYPE_INSTANT = 3 };

enum { OUR_SEQUENCE = 1, REMEMBERED_TRACKS = 4096 };

/* In the place of a tid in a track's id. */
enum { NO_THREAD = 0, POLLED_RING = 0xfffffffe, UNKNOWN_THREAD = 0xffffffff };

struct track {
    u64 id;
    u8 program[PROGRAM_NAME_ROOM];
};

/* A track that has been forgotten is described again, which does no harm. */
struct perfetto_sink {
    struct sink sink;
    struct track described[REMEMBERED_TRACKS];
};

static u64 track_id(u32 pid, u32 thread) {
    return (u64)pid << 32 | thread;
}

static u64 track_of(const struct record *record) {
    if (record->tid != 0) {
        return track_id(record->pid, record->tid);
    }
    if (record->flags & RECORD_TIME_IS_UNKNOWN) {
        return track_id(record->pid, POLLED_RING);
    }
    return track_id(record->pid, UNKNOWN_THREAD);
}

static struct nested begin_packet(struct line *line) {
    struct nested packet = begin_nested(line, TRACE_PACKET);
    put_integer_field(line, PACKET_SEQUENCE, OUR_SEQUENCE);
    return packet;
}

/* A string must be UTF-8, and a program's name need not be. */
static void put_program_name(struct line *line, int field, const u8 name[PROGRAM_NAME_ROOM]) {
    if (name[0] == '\0') {
        return;
    }
    struct nested string = begin_nested(line, field);
    for (int i = 0; i < PROGRAM_NAME_ROOM && name[i] != '\0'; i++) {
        if (isascii(name[i])) {
            put_bytes(line, &name[i], 1);
        } else {
            put_text(line, "?");
        }
    }
    end_nested(line, string);
}

static void describe_process(struct line *line, const struct event *event) {
    struct nested packet = begin_packet(line);
    struct nested track = begin_nested(line, PACKET_TRACK);
    put_integer_field(line, TRACK_UUID, track_id(event->record->pid, NO_THREAD));
    struct nested process = begin_nested(line, TRACK_PROCESS);
    put_integer_field(line, OWNER_PID, event->record->pid);
    put_program_name(line, PROCESS_NAME, event->program->name);
    end_nested(line, process);
    end_nested(line, track);
    end_nested(line, packet);
}

static void put_thread(struct line *line, u32 pid, u32 tid, const u8 name[PROGRAM_NAME_ROOM]) {
    struct nested thread = begin_nested(line, TRACK_THREAD);
    put_integer_field(line, OWNER_PID, pid);
    put_integer_field(line, OWNER_TID, tid);
    put_program_name(line, THREAD_NAME, name);
    end_nested(line, thread);
}

static void describe_thread_track(struct line *line, const struct event *event) {
    const struct record *record = event->record;
    struct nested packet = begin_packet(line);
    struct nested track = begin_nested(line, PACKET_TRACK);
    put_integer_field(line, TRACK_UUID, track_of(record));
    if (record->tid != 0) {
        put_thread(line, record->pid, record->tid, event->program->name);
    } else if (record->flags & RECORD_TIME_IS_UNKNOWN) {
        put_string_field(line, TRACK_NAME, "polled io_uring, when noticed");
    } else {
        put_string_field(line, TRACK_NAME, "unknown thread");
    }
    if (record->tid == 0 && record->pid != 0) {
        put_integer_field(line, TRACK_PARENT, track_id(record->pid, NO_THREAD));
    }
    end_nested(line, track);
    end_nested(line, packet);
}

static struct track *remembered_track(struct perfetto_sink *perfetto, u32 pid, u32 tid) {
    return &perfetto->described[(tid + pid) % REMEMBERED_TRACKS];
}

/* A later description replaces the name. A thread without events gets no track, unless it may have been forgotten. */
static void put_perfetto_thread_name(struct sink *sink, struct line *line, int pid,
                                     const struct thread_message *thread) {
    if (remembered_track((struct perfetto_sink *)sink, pid, thread->tid)->id == 0) {
        return;
    }
    struct nested packet = begin_packet(line);
    struct nested track = begin_nested(line, PACKET_TRACK);
    put_integer_field(line, TRACK_UUID, track_id(pid, thread->tid));
    put_thread(line, pid, thread->tid, thread->name);
    end_nested(line, track);
    end_nested(line, packet);
}

static void describe_track_once(struct perfetto_sink *perfetto, struct line *line, const struct event *event) {
    const struct record *record = event->record;
    struct track *known = remembered_track(perfetto, record->pid, record->tid);
    if (known->id == track_of(record) && memcmp(known->program, event->program->name, PROGRAM_NAME_ROOM) == 0) {
        return;
    }
    known->id = track_of(record);
    memcpy(known->program, event->program->name, PROGRAM_NAME_ROOM);
    if (record->pid != 0) {
        describe_process(line, event);
    }
    describe_thread_track(line, event);
}

static struct nested begin_note(struct line *line, const char *name) {
    struct nested note = begin_nested(line, EVENT_NOTE);
    put_string_field(line, NOTE_NAME, name);
    return note;
}

static void put_number_note(struct line *line, const char *name, int field, u64 value) {
    struct nested note = begin_note(line, name);
    put_integer_field(line, field, value);
    end_nested(line, note);
}

static void put_notes(struct line *line, const struct names *names, const struct event *event) {
    const struct record *record = event->record;
    if (has_clock(record)) {
        struct nested note = begin_note(line, "clock");
        struct nested string = begin_nested(line, NOTE_STRING);
        put_clock_name(line, names, record);
        end_nested(line, string);
        end_nested(line, note);
    }
    if (record->flags & RECORD_HAS_RESULT) {
        put_number_note(line, "result", NOTE_INTEGER, record->result);
    }
    if (record->flags & RECORD_FELL_BACK) {
        put_number_note(line, "fell_back", NOTE_BOOLEAN, true);
    }
    if (record->flags & RECORD_TIME_IS_COARSE) {
        put_number_note(line, "time_coarse", NOTE_BOOLEAN, true);
    }
    if (record->flags & RECORD_IS_UNFINISHED) {
        put_number_note(line, "unfinished", NOTE_BOOLEAN, true);
    }
    if (record->flags & RECORD_VDSO_WOULD_SERVE) {
        put_number_note(line, "vdso_would_serve", NOTE_BOOLEAN, true);
    }
    if (event->stack != NULL) {
        struct nested note = begin_note(line, "stack");
        struct nested string = begin_nested(line, NOTE_STRING);
        put_stack_lines(line, event->stack);
        end_nested(line, string);
        end_nested(line, note);
    }
}

static void put_start(struct line *line, const struct names *names, const struct event *event, int type) {
    const struct record *record = event->record;
    struct nested packet = begin_packet(line);
    put_integer_field(line, PACKET_TIME, record->time);
    struct nested start = begin_nested(line, PACKET_EVENT);
    put_integer_field(line, EVENT_TYPE, type);
    put_integer_field(line, EVENT_TRACK, track_of(record));
    put_string_field(line, EVENT_CATEGORY, kind_name(record->kind));
    struct nested name = begin_nested(line, EVENT_NAME);
    put_event_name(line, names, record);
    end_nested(line, name);
    put_notes(line, names, event);
    end_nested(line, start);
    end_nested(line, packet);
}

static void put_end(struct line *line, const struct record *record) {
    struct nested packet = begin_packet(line);
    put_integer_field(line, PACKET_TIME, record->time + record->duration);
    struct nested end = begin_nested(line, PACKET_EVENT);
    put_integer_field(line, EVENT_TYPE, TYPE_END);
    put_integer_field(line, EVENT_TRACK, track_of(record));
    end_nested(line, end);
    end_nested(line, packet);
}

static void put_perfetto_event(struct sink *sink, struct line *line, const struct event *event) {
    describe_track_once((struct perfetto_sink *)sink, line, event);
    if (event->record->flags & RECORD_HAS_DURATION) {
        put_start(line, sink->names, event, TYPE_BEGIN);
        put_end(line, event->record);
    } else {
        put_start(line, sink->names, event, TYPE_INSTANT);
    }
}

struct sink *new_perfetto_sink(const struct settings *settings, const struct names *names) {
    struct perfetto_sink *perfetto = allocate(sizeof *perfetto);
    perfetto->sink = (struct sink){
        .put_event = put_perfetto_event,
        .put_thread_name = put_perfetto_thread_name,
        .settings = settings,
        .names = names,
    };
    return &perfetto->sink;
}
