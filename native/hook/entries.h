/* The counters for keys that a slot's own cannot hold. Owns the arena's entries. */
#ifndef HOOK_ENTRIES_H
#define HOOK_ENTRIES_H

#include "hook/settings.h"

ALWAYS_INLINE bool are_equal_keys(const struct entry_key *a, const struct entry_key *b) {
    return a->function == b->function && a->caller == b->caller && a->slot == b->slot && a->stack == b->stack &&
           a->clock == b->clock && a->pid == b->pid && a->tid == b->tid;
}

/* NULL if there is no room. */
struct entry *entry_for_key(struct arena *arena, const struct entry_key *key);

#endif
