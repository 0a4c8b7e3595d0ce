#include "hook/entries.h"

#include "protocol/tables.h"

static struct entry *entry_of_request(struct arena *arena, const struct entry_key *key) {
    u32 place = (key->caller | key->stack) % REQUEST_ROOM;
    struct entry *entry = &arena->request_table.requests[place].entry;
    entry->key = *key;
    return entry;
}

/* An entry for each thread and each caller could fill the table. So once it is half full, threads share new ones. */
struct entry *entry_for_key(struct arena *arena, const struct entry_key *key) {
    if ((key->caller | key->stack) & ANSWER_IS_DEFERRED) {
        return entry_of_request(arena, key);
    }
    struct entry_table table = entry_table_of(arena, config.settings.mode);
    struct entry *entry = entry_in(arena, table, key, table.room / 2);
    if (entry != NULL) {
        return entry;
    }
    struct entry_key shared = *key;
    shared.slot = ANY_SLOT;
    return entry_in(arena, table, &shared, table.room);
}
