/* The little of protobuf's wire format that a timeline needs. */
#ifndef SINKS_PROTOBUF_H
#define SINKS_PROTOBUF_H

#include "tracer/sinks/line.h"

/* A string or a message whose length is not yet known. It may hold up to 2 MiB. */
struct nested {
    char *start;
};

void put_integer_field(struct line *line, int field, u64 value);
void put_string_field(struct line *line, int field, const char *text);

struct nested begin_nested(struct line *line, int field);
void end_nested(const struct line *line, struct nested nested);

#endif
