/* Append to a buffer that is known to have room. printf would take longer than the calls being logged. */
#define PUT(text) (memcpy(p, text, sizeof text - 1), p += sizeof text - 1)

static inline char *put_digits(char *p, u64 value, int width) {
    static const char pairs[] = "00010203040506070809101112131415161718192021222324252627282930313233343536373839"
                                "40414243444546474849505152535455565758596061626364656667686970717273747576777879"
                                "8081828384858687888990919293949596979899";
    char digits[48], *end = digits + 24, *at = end;
    memset(digits, '0', 24);
    for (; value >= 100; value /= 100) memcpy(at -= 2, pairs + 2 * (value % 100), 2);
    memcpy(at -= 2, pairs + 2 * value, 2);
    at += value < 10;
    if (end - at < width) at = end - width;
    memcpy(p, at, 24);
    return p + (end - at);
}

static inline char *put_number(char *p, i64 value) {
    if (value < 0) *p++ = '-';
    return put_digits(p, value < 0 ? -(u64)value : (u64)value, 1);
}

static inline char *put_name(char *p, int table, i64 index) {
    const struct name *name = name_of(table, index);
    return name ? (char *)mempcpy(p, name->text, name->size) : put_number(p, index);
}
