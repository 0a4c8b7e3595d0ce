/* A table that only grows. Threads that race may enter one key twice, and the tracer adds the two up. */
#include "hook.h"

enum { PROBES = 64 };

/* The key's entry, or 0 if there is no room. */
u32 intern(struct arena *arena, u32 function, u32 clock, u32 owner, u32 stack) {
    u32 hash = (((function * 0x9e3779b1u + clock) * 0x9e3779b1u + owner) * 0x9e3779b1u + stack) * 0x9e3779b1u >> 15;
    struct table table = table_of(arena, config.mode);
    for (u32 probe = 0; probe < PROBES; probe++) {
        u32 *link = &table.index[(hash + probe) & (2 * table.size - 1)], found = LOAD(*link) & (table.size - 1);
        struct entry *entry = &table.entries[found];
        if (!found) {
            if (arena->entries_used >= table.size - 1) break;
            found = __atomic_add_fetch(&arena->entries_used, 1, __ATOMIC_RELAXED);
            if (found >= table.size) break;
            entry = &table.entries[found];
            entry->function = function, entry->clock = clock, entry->owner = owner, entry->stack = stack;
            STORE(*link, found);
            return found;
        }
        if (entry->function == function && entry->clock == clock && entry->owner == owner && entry->stack == stack)
            return found;
    }
    return 0;
}
