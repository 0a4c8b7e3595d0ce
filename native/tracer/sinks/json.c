/* An event as a line of JSON. No name needs escaping here: Python has sent them all, and has escaped the frames. */
#include "common/memory.h"
#include "tracer/sinks/values.h"
#include "tracer/sinks/words.h"

ALWAYS_INLINE void put_nullable(struct line *line, const char *label, bool is_known, i64 value) {
    put_text(line, label);
    if (is_known) {
        put_number(line, value);
    } else {
        put_text(line, "null");
    }
}

ALWAYS_INLINE void put_boolean(struct line *line, const char *label, bool value) {
    put_text(line, label);
    if (value) {
        put_text(line, "true");
    } else {
        put_text(line, "false");
    }
}

static void put_what(struct line *line, const struct names *names, const struct record *record) {
    put_text(line, ",\"kind\":\"");
    put_text(line, kind_name(record->kind));
    put_text(line, "\",\"function\":\"");
    put_event_name(line, names, record);
    if (has_clock(record)) {
        put_text(line, "\",\"clock\":\"");
        put_clock_name(line, names, record);
        put_text(line, "\"");
    } else {
        put_text(line, "\",\"clock\":null");
    }
}

static void put_fell_back(struct line *line, const struct record *record) {
    if (record->flags & RECORD_MAY_HAVE_FALLEN_BACK) {
        put_text(line, ",\"fell_back\":null");
    } else {
        put_boolean(line, ",\"fell_back\":", record->flags & RECORD_FELL_BACK);
    }
}

/* Why a stack ends early is no frame. */
static void put_stack(struct line *line, const struct stack_texts *stack) {
    u32 frames = stack->depth;
    if (!stack->is_complete) {
        frames--;
    }
    put_text(line, ",\"stack\":[");
    for (u32 i = 0; i < frames; i++) {
        if (i > 0) {
            put_text(line, ",");
        }
        put_text(line, stack->frames[i]);
    }
    put_boolean(line, "],\"stack_complete\":", stack->is_complete);
}

static void put_json_event(struct sink *sink, struct line *line, const struct event *event) {
    const struct record *record = event->record;
    i64 since_start = (i64)(record->time - sink->settings->start_ns);
    put_nullable(line, "{\"time_ns\":", !(record->flags & RECORD_TIME_IS_UNKNOWN), since_start);
    put_nullable(line, ",\"pid\":", record->pid != 0, record->pid);
    put_nullable(line, ",\"tid\":", record->tid != 0, record->tid);
    put_what(line, sink->names, record);
    put_nullable(line, ",\"result\":", record->flags & RECORD_HAS_RESULT, record->result);
    put_text(line, ",\"value\":");
    put_json_value(line, record);
    put_fell_back(line, record);
    put_boolean(line, ",\"time_coarse\":", record->flags & RECORD_TIME_IS_COARSE);
    put_boolean(line, ",\"unfinished\":", record->flags & RECORD_IS_UNFINISHED);
    put_boolean(line, ",\"vdso_would_serve\":", record->flags & RECORD_VDSO_WOULD_SERVE);
    if (sink->settings->mode & MODE_DURATION) {
        put_nullable(line, ",\"duration_ns\":", record->flags & RECORD_HAS_DURATION, (i64)record->duration);
    }
    if (event->stack != NULL) {
        put_stack(line, event->stack);
    }
    put_text(line, "}\n");
}

struct sink *new_json_sink(const struct settings *settings, const struct names *names) {
    struct sink *sink = allocate(sizeof *sink);
    *sink = (struct sink){.put_event = put_json_event, .settings = settings, .names = names};
    return sink;
}
