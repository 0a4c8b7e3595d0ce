/* Connects each region to the log and the rule server for as long as an address space uses it. Also counts and logs the
 * events that the tracer sees itself. Owns the session's list of open regions. */
#ifndef COUNTING_EVENTS_H
#define COUNTING_EVENTS_H

#include "tracer/process/session.h"

/* The first address space to join opens the region. The last to leave has it harvested, and releases it. */
void join_region(struct session *session, const struct space *space);
void leave_region(struct session *session, struct region *region);

/* A task may be about to forbid itself the CPU's counter, and any program that it execs will inherit that. */
void distrust_counter(struct session *session, const struct space *space);

/* `caller` is a frame. */
void count_event(struct session *session, const struct space *space, const struct record *record, u32 caller);

/* In the ring of that address space's calls, which keeps the two in order. */
void log_event(struct session *session, const struct space *space, struct record record);

/* Count it, without a caller, and log it. */
void record_event(struct session *session, const struct space *space, struct record record);

#endif
