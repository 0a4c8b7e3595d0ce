/* Find or add a key in the arena's tables. Owns the entries and the nodes.
 *
 * The tables only grow, and need no lock: threads that race may add one key twice, and the tracer adds the two up. */
#ifndef HOOK_TABLES_H
#define HOOK_TABLES_H

#include "hook/settings.h"

enum { MOST_PROBES = 64 };

static inline u32 hash_in(u32 hash, u32 value) {
    return (hash + value) * HASH_FACTOR;
}

/* Where in an index of twice `room` links a key is looked for. The high bits of a hash are its best. */
static inline u32 link_index(u32 hash, u32 probe, u32 room) {
    enum { WEAK_BITS = 15 };
    return ((hash >> WEAK_BITS) + probe) & (2 * room - 1);
}

/* A new place in a table of `room` places; 0 if it is full. */
u32 take_place(u32 *used, u32 room);

/* NULL if there is no room. */
struct counter *counter_for_key(struct arena *arena, const struct entry_key *key);

/* 0 if there is no room. */
u32 node_for(struct arena *arena, u32 frame, u32 inner);

#endif
