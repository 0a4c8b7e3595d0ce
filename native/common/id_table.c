#include "common/id_table.h"

void *id_table_find(const struct id_table *table, u32 id) {
    struct id_entry *entry = table->buckets[id % ID_TABLE_BUCKETS];
    while (entry != NULL && entry->id != id) {
        entry = entry->next_in_bucket;
    }
    return entry;
}

void id_table_add(struct id_table *table, struct id_entry *entry, u32 id) {
    struct id_entry **bucket = &table->buckets[id % ID_TABLE_BUCKETS];
    *entry = (struct id_entry){.id = id, .next_in_bucket = *bucket, .older = table->newest};
    *bucket = entry;

    if (table->newest != NULL) {
        table->newest->newer = entry;
    }
    table->newest = entry;
    table->count++;
}

void id_table_remove(struct id_table *table, const struct id_entry *entry) {
    struct id_entry **link = &table->buckets[entry->id % ID_TABLE_BUCKETS];
    while (*link != entry) {
        link = &(*link)->next_in_bucket;
    }
    *link = entry->next_in_bucket;

    if (entry->newer == NULL) {
        table->newest = entry->older;
    } else {
        entry->newer->older = entry->older;
    }
    if (entry->older != NULL) {
        entry->older->newer = entry->newer;
    }
    table->count--;
}
