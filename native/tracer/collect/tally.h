/* The totals, by whatever the report is to tell apart. The main thread owns them. */
#ifndef COLLECT_TALLY_H
#define COLLECT_TALLY_H

#include "protocol/messages.h"

struct tally {
    u32 mode;
    const struct filter *filter; /* NULL for none */
    struct count_message *rows;  /* a hash table, in which a row of two zeros is empty */
    size_t room;                 /* 0, or a power of two */
    size_t used;
    u64 calls;    /* since the start */
    u16 left_out; /* a bit for each function of which the filter has dropped a call */
};

/* The key's pid and tid are dropped unless the mode counts by them, and so is a call that the filter leaves out.
 * Negative clock ids of one type share a row. */
void tally_add(struct tally *tally, struct count_key key, u64 calls, u64 fell_back);

/* Drop the rows, once they have been told. */
void tally_clear(struct tally *tally);

/* Start with NULL; NULL after the last row. */
const struct count_message *tally_next(const struct tally *tally, const struct count_message *previous);

struct count_key key_of_call(enum kind kind, u32 function, i32 clock);
struct count_key key_of_record(const struct record *record);

#endif
