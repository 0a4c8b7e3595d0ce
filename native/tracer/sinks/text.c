/* An event as a line in strace's manner. */
#include <time.h>

#include "common/memory.h"
#include "tracer/sinks/values.h"
#include "tracer/sinks/words.h"

enum { MICROSECOND_DIGITS = 6, NANOSECOND_DIGITS = 9 };

struct text_sink {
    struct sink sink;
    u64 previous_time; /* 0 before the first event */
    time_t shown_second;
    char time_of_day[sizeof "HH:MM:SS"]; /* of that second */
};

static void put_seconds(struct line *line, u64 nanoseconds) {
    put_digits(line, nanoseconds / SECOND, 1);
    put_text(line, ".");
    put_digits(line, nanoseconds % SECOND, NANOSECOND_DIGITS);
}

static void put_relative_time(struct text_sink *text, struct line *line, u64 time) {
    if (text->previous_time == 0) {
        put_seconds(line, 0);
    } else if (time < text->previous_time) {
        put_text(line, "-");
        put_seconds(line, text->previous_time - time);
    } else {
        put_seconds(line, time - text->previous_time);
    }
    text->previous_time = time;
}

static void put_time_of_day(struct text_sink *text, struct line *line, u64 time) {
    const struct settings *settings = text->sink.settings;
    u64 wall = time - settings->start_ns + settings->wall_ns;
    time_t second = (time_t)(wall / SECOND);
    if (second != text->shown_second) {
        struct tm parts = {0};
        localtime_r(&second, &parts);
        strftime(text->time_of_day, sizeof text->time_of_day, "%H:%M:%S", &parts);
        text->shown_second = second;
    }
    put_text(line, text->time_of_day);
    if (settings->stamp == STAMP_MICROSECONDS) {
        put_text(line, ".");
        put_digits(line, wall % SECOND / MICROSECOND, MICROSECOND_DIGITS);
    }
}

static void put_stamp(struct text_sink *text, struct line *line, const struct record *record) {
    enum stamp stamp = text->sink.settings->stamp;
    if (record->flags & RECORD_TIME_IS_UNKNOWN) {
        put_text(line, "?");
        return;
    }
    if ((record->flags & RECORD_TIME_IS_COARSE) && stamp != STAMP_SECONDS) {
        put_text(line, "~");
    }
    if (stamp == STAMP_RELATIVE) {
        put_relative_time(text, line, record->time);
    } else {
        put_time_of_day(text, line, record->time);
    }
}

static void put_thread(struct line *line, const struct record *record) {
    if (record->tid != 0) {
        put_labelled(line, "[pid ", record->tid);
        put_text(line, "] ");
    } else {
        put_text(line, "[pid ?] ");
    }
}

static void put_result(struct line *line, const struct names *names, const struct record *record) {
    if (!(record->flags & RECORD_HAS_RESULT)) {
        put_text(line, "?");
    } else if (is_error(record->result)) {
        put_text(line, "-1 ");
        put_name(line, names, NAME_TABLE_ERRNO, -record->result);
    } else {
        put_number(line, record->result);
    }
}

static void put_duration(struct line *line, const struct record *record) {
    put_text(line, " <");
    if (record->flags & RECORD_HAS_DURATION) {
        put_seconds(line, record->duration);
    } else {
        put_text(line, "?");
    }
    put_text(line, ">");
}

static void put_remarks(struct line *line, const struct record *record) {
    if (record->kind != KIND_VDSO) {
        put_text(line, " [");
        put_text(line, kind_name(record->kind));
        put_text(line, "]");
    } else if (record->flags & RECORD_FELL_BACK) {
        put_text(line, " [fell back to a syscall]");
    }
    if (record->flags & RECORD_VDSO_WOULD_SERVE) {
        put_text(line, " [bypassed the vDSO]");
    }
    if (record->flags & RECORD_IS_UNFINISHED) {
        put_text(line, " [never returned]");
    }
}

static void put_text_event(struct sink *sink, struct line *line, const struct event *event) {
    const struct record *record = event->record;
    put_thread(line, record);
    if (sink->settings->stamp != STAMP_NONE) {
        put_stamp((struct text_sink *)sink, line, record);
        put_text(line, " ");
    }
    put_event_name(line, sink->names, record);
    put_text(line, "(");
    put_arguments(line, sink->names, record);
    put_text(line, ") = ");
    put_result(line, sink->names, record);
    if (sink->settings->mode & MODE_DURATION) {
        put_duration(line, record);
    }
    put_remarks(line, record);
    if (event->stack != NULL) {
        put_stack_lines(line, event->stack);
    }
    put_text(line, "\n");
}

struct sink *new_text_sink(const struct settings *settings, const struct names *names) {
    struct text_sink *text = allocate(sizeof *text);
    text->sink = (struct sink){.put_event = put_text_event, .settings = settings, .names = names};
    text->shown_second = -1;
    return &text->sink;
}
