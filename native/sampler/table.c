#include "sampler/table.h"

void *table_find(const struct table *table, u32 id) {
    struct entry *entry = table->buckets[id % BUCKET_COUNT];
    while (entry != NULL && entry->id != id) {
        entry = entry->next;
    }
    return entry;
}

void table_add(struct table *table, struct entry *entry, u32 id) {
    entry->id = id;
    entry->next = table->buckets[id % BUCKET_COUNT];
    table->buckets[id % BUCKET_COUNT] = entry;
}

void table_remove(struct table *table, const struct entry *entry) {
    struct entry **link = &table->buckets[entry->id % BUCKET_COUNT];
    while (*link != entry) {
        link = &(*link)->next;
    }
    *link = entry->next;
}

void *table_next(const struct table *table, const struct entry *entry) {
    u32 bucket = 0;
    if (entry != NULL) {
        if (entry->next != NULL) {
            return entry->next;
        }
        bucket = entry->id % BUCKET_COUNT + 1;
    }
    for (; bucket < BUCKET_COUNT; bucket++) {
        if (table->buckets[bucket] != NULL) {
            return table->buckets[bucket];
        }
    }
    return NULL;
}
