#include "tracer/sinks/values.h"

#include "tracer/sinks/words.h"

struct formatting {
    void (*put_arguments)(struct line *line, const struct names *names, const struct record *record);
    void (*put_members)(struct line *line, const struct record *record);
};

/* The call was given a pointer as this argument, and has written through it. */
static bool has_output(const struct record *record, u32 argument) {
    return has_succeeded(record) && has_bit(record->call.given, argument);
}

static void put_unread_pointer(struct line *line, const struct record *record, u32 argument) {
    if (has_bit(record->call.given, argument)) {
        put_text(line, "...");
    } else {
        put_text(line, "NULL");
    }
}

static void put_integer_output(struct line *line, const struct record *record, u32 argument, i64 value) {
    if (has_output(record, argument)) {
        put_labelled(line, "[", value);
        put_text(line, "]");
    } else {
        put_unread_pointer(line, record, argument);
    }
}

ALWAYS_INLINE void begin_member(struct line *line, const char *name) {
    if (line->end[-1] != '{') {
        put_text(line, ",");
    }
    put_text(line, "\"");
    put_text(line, name);
    put_text(line, "\":");
}

ALWAYS_INLINE void put_member(struct line *line, const char *name, i64 value) {
    begin_member(line, name);
    put_number(line, value);
}

static void put_clock_arguments(struct line *line, const struct names *names, const struct record *record) {
    const struct clock_values *values = &record->call.clock;
    put_name(line, names, NAME_TABLE_CLOCK, values->clock);
    put_text(line, ", ");
    if (has_output(record, 1)) {
        put_labelled(line, "{tv_sec=", values->seconds);
        put_labelled(line, ", tv_nsec=", values->nanoseconds);
        put_text(line, "}");
    } else {
        put_unread_pointer(line, record, 1);
    }
}

static void put_clock_members(struct line *line, const struct record *record) {
    if (has_output(record, 1)) {
        put_member(line, "tv_sec", record->call.clock.seconds);
        put_member(line, "tv_nsec", record->call.clock.nanoseconds);
    }
}

static void put_gettimeofday_arguments(struct line *line, const struct names *names, const struct record *record) {
    (void)names;
    const struct time_of_day_values *values = &record->call.time_of_day;
    if (has_output(record, 0)) {
        put_labelled(line, "{tv_sec=", values->seconds);
        put_labelled(line, ", tv_usec=", values->microseconds);
        put_text(line, "}");
    } else {
        put_unread_pointer(line, record, 0);
    }
    put_text(line, ", ");
    if (has_output(record, 1)) {
        put_labelled(line, "{tz_minuteswest=", values->minutes_west);
        put_labelled(line, ", tz_dsttime=", values->daylight_saving);
        put_text(line, "}");
    } else {
        put_unread_pointer(line, record, 1);
    }
}

static void put_gettimeofday_members(struct line *line, const struct record *record) {
    const struct time_of_day_values *values = &record->call.time_of_day;
    if (has_output(record, 0)) {
        put_member(line, "tv_sec", values->seconds);
        put_member(line, "tv_usec", values->microseconds);
    }
    if (has_output(record, 1)) {
        put_member(line, "tz_minuteswest", values->minutes_west);
        put_member(line, "tz_dsttime", values->daylight_saving);
    }
}

static void put_time_arguments(struct line *line, const struct names *names, const struct record *record) {
    (void)names;
    put_integer_output(line, record, 0, record->result);
}

static void put_time_members(struct line *line, const struct record *record) {
    put_member(line, "time", record->result);
}

static void put_getcpu_arguments(struct line *line, const struct names *names, const struct record *record) {
    (void)names;
    put_integer_output(line, record, 0, record->call.cpu.cpu);
    put_text(line, ", ");
    put_integer_output(line, record, 1, record->call.cpu.node);
}

static void put_getcpu_members(struct line *line, const struct record *record) {
    if (has_output(record, 0)) {
        put_member(line, "cpu", record->call.cpu.cpu);
    }
    if (has_output(record, 1)) {
        put_member(line, "node", record->call.cpu.node);
    }
}

static void put_getrandom_arguments(struct line *line, const struct names *names, const struct record *record) {
    (void)names;
    const struct random_values *values = &record->call.random;
    if (values->is_parameter_query) {
        put_text(line, "/* parameter query */");
        return;
    }
    put_unread_pointer(line, record, 0);
    put_labelled(line, ", ", (i64)values->length);
    put_labelled(line, ", ", values->flags);
}

static void put_getrandom_members(struct line *line, const struct record *record) {
    const struct random_values *values = &record->call.random;
    if (values->is_parameter_query) {
        begin_member(line, "query");
        put_text(line, "true");
        return;
    }
    put_member(line, "length", (i64)values->length);
    put_member(line, "flags", values->flags);
}

/* NULL if there is nothing to show. */
static const struct formatting *formatting_of(const struct record *record) {
    static const struct formatting of_clocks = {put_clock_arguments, put_clock_members};
    static const struct formatting of_others[FUNCTION_COUNT] = {
        [FUNCTION_GETTIMEOFDAY] = {put_gettimeofday_arguments, put_gettimeofday_members},
        [FUNCTION_TIME] = {put_time_arguments, put_time_members},
        [FUNCTION_GETCPU] = {put_getcpu_arguments, put_getcpu_members},
        [FUNCTION_GETRANDOM] = {put_getrandom_arguments, put_getrandom_members},
    };
    if (!has_values(record->kind)) {
        return NULL;
    }
    if (takes_clock(record->call.function)) {
        return &of_clocks;
    }
    if (of_others[record->call.function].put_arguments == NULL) {
        return NULL;
    }
    return &of_others[record->call.function];
}

void put_arguments(struct line *line, const struct names *names, const struct record *record) {
    const struct formatting *formatting = formatting_of(record);
    if (formatting != NULL) {
        formatting->put_arguments(line, names, record);
    } else if (has_clock(record)) {
        put_clock_name(line, names, record);
        put_text(line, ", ...");
    } else {
        put_text(line, "...");
    }
}

void put_json_value(struct line *line, const struct record *record) {
    const struct formatting *formatting = formatting_of(record);
    put_text(line, "{");
    if (formatting != NULL && has_succeeded(record)) {
        formatting->put_members(line, record);
    }
    put_text(line, "}");
}
