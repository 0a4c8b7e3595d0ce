/* The counters for keys that a slot's own cannot hold. Owns the arena's entries. */
#ifndef HOOK_ENTRIES_H
#define HOOK_ENTRIES_H

#include "hook/settings.h"

/* NULL if there is no room. */
struct entry *entry_for_key(struct arena *arena, const struct entry_key *key);

#endif
