/* The reading end of one ring: its tail, and the holes that it has passed. The log's thread owns it.
 *
 * It reads in rounds. A round ends at the head as it was when the round began. A record that is still not committed
 * a whole round after it was reserved is a hole. */
#ifndef COLLECT_RING_READER_H
#define COLLECT_RING_READER_H

#include "protocol/ring.h"

/* Past this many, a hole's place is used again and its record is given up. */
enum { MOST_HOLES = 1024 };

struct ring_reader {
    struct ring *ring;
    u32 tail;
    u32 round_end;
    u32 overdue_end; /* what was reserved before this position has had time to be committed */
    u32 hole_count;
    u32 holes[MOST_HOLES];
};

/* In the last round nothing is waited for. */
void begin_round(struct ring_reader *reader, bool is_last);

/* Copy out a record that has filled a hole since; false if there is none. */
bool take_late_record(struct ring_reader *reader, struct record *record);

/* The round's next record, which stays in the ring; NULL at the round's end, or at one that is not yet overdue. */
const struct record *next_record(struct ring_reader *reader);

/* Be done with the record that next_record gave. */
void pass_record(struct ring_reader *reader);

#endif
