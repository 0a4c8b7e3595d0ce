#include "tracer/sinks/line.h"

/* Two digits at a time, and a copy of a fixed size, as this is where the log spends most of its time. */
void put_digits(struct line *line, u64 value, int width) {
    enum { BASE = 10, PAIR_BASE = BASE * BASE };
    static const char pairs[] = "00010203040506070809101112131415161718192021222324252627282930313233343536373839"
                                "40414243444546474849505152535455565758596061626364656667686970717273747576777879"
                                "8081828384858687888990919293949596979899";
    char digits[2 * LONGEST_NUMBER];
    memset(digits, '0', sizeof digits);
    char *end = digits + LONGEST_NUMBER;
    char *first = end;
    while (value >= PAIR_BASE) {
        first -= 2;
        memcpy(first, pairs + 2 * (value % PAIR_BASE), 2);
        value /= PAIR_BASE;
    }
    first -= 2;
    memcpy(first, pairs + 2 * value, 2);
    if (value < BASE) {
        first++;
    }
    if (end - first < width) {
        first = end - width;
    }
    char *start = line->end;
    memcpy(start, first, LONGEST_NUMBER);
    line->end = start + (end - first);
}

void put_number(struct line *line, i64 value) {
    u64 magnitude = (u64)value;
    if (value < 0) {
        put_text(line, "-");
        magnitude = -magnitude;
    }
    put_digits(line, magnitude, 1);
}

void put_name(struct line *line, const struct names *names, enum name_table table, i64 number) {
    const struct name *name = name_of(names, table, number);
    if (name != NULL) {
        put_bytes(line, name->text, name->size);
    } else {
        put_number(line, number);
    }
}
