#include "hook/entries.h"

#include "protocol/tables.h"

static u32 hash_of(const struct entry_key *key) {
    u32 hash = hash_in(0, key->function);
    hash = hash_in(hash, (u32)key->clock);
    hash = hash_in(hash, key->slot + key->pid + key->tid);
    return hash_in(hash, key->caller + key->stack);
}

struct entry *entry_for_key(struct arena *arena, const struct entry_key *key) {
    struct entry_table table = entry_table_of(arena, config.settings.mode);
    u32 hash = hash_of(key);
    for (u32 probe = 0; probe < MOST_PROBES; probe++) {
        u32 *link = &table.index[link_index(hash, probe, table.room)];
        u32 place = LOAD(*link) & (table.room - 1);
        if (place == 0) {
            place = take_place(&arena->entries_used, table.room);
            if (place == 0) {
                return NULL;
            }
            table.entries[place].key = *key;
            STORE(*link, place);
            return &table.entries[place];
        }
        if (are_equal_keys(&table.entries[place].key, key)) {
            return &table.entries[place];
        }
    }
    return NULL;
}
