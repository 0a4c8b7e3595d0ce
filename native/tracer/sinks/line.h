/* Append to a buffer that is known to have room. printf would take longer than the calls being logged. */
#ifndef SINKS_LINE_H
#define SINKS_LINE_H

#include <string.h>

#include "tracer/base/names.h"

struct line {
    char *end;
};

enum { LONGEST_NUMBER = 24 };

static inline void put_bytes(struct line *line, const void *bytes, size_t size) {
    char *start = line->end;
    memcpy(start, bytes, size);
    line->end = start + size;
}

static inline void put_text(struct line *line, const char *text) {
    put_bytes(line, text, strlen(text));
}

/* With zeros in front, up to `width` digits. It writes LONGEST_NUMBER bytes, however few of them it keeps. */
void put_digits(struct line *line, u64 value, int width);

void put_number(struct line *line, i64 value);

static inline void put_labelled(struct line *line, const char *label, i64 value) {
    put_text(line, label);
    put_number(line, value);
}

/* The number itself, if it has no name. */
void put_name(struct line *line, const struct names *names, enum name_table table, i64 number);

#endif
