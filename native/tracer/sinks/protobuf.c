#include "tracer/sinks/protobuf.h"

enum { VARINT_BITS = 7, VARINT_MASK = 0x7f, VARINT_GOES_ON = 0x80 };
enum { WIRE_TYPE_BITS = 3, WIRE_VARINT = 0, WIRE_WITH_LENGTH = 2 };

/* A length is filled in afterwards, so it is a varint of always this many bytes. */
enum { LENGTH_BYTES = 3 };

static void put_varint(struct line *line, u64 value) {
    while (value > VARINT_MASK) {
        u8 part = (value & VARINT_MASK) | VARINT_GOES_ON;
        put_bytes(line, &part, 1);
        value >>= VARINT_BITS;
    }
    u8 last = (u8)value;
    put_bytes(line, &last, 1);
}

void put_integer_field(struct line *line, int field, u64 value) {
    put_varint(line, field << WIRE_TYPE_BITS | WIRE_VARINT);
    put_varint(line, value);
}

void put_string_field(struct line *line, int field, const char *text) {
    struct nested string = begin_nested(line, field);
    put_text(line, text);
    end_nested(line, string);
}

struct nested begin_nested(struct line *line, int field) {
    put_varint(line, field << WIRE_TYPE_BITS | WIRE_WITH_LENGTH);
    line->end += LENGTH_BYTES;
    return (struct nested){.start = line->end};
}

void end_nested(const struct line *line, struct nested nested) {
    size_t length = line->end - nested.start;
    u8 *bytes = (u8 *)nested.start - LENGTH_BYTES;
    bytes[0] = (length & VARINT_MASK) | VARINT_GOES_ON;
    bytes[1] = (length >> VARINT_BITS & VARINT_MASK) | VARINT_GOES_ON;
    bytes[2] = length >> 2 * VARINT_BITS;
}
