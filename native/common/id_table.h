/* A hash table of objects by their pid or tid, which also lists them from the newest to the oldest.
 *
 * An object joins a table through a struct id_entry, which must be the object's first member. The table allocates
 * nothing and frees nothing. A table that is filled with zeros is empty. */
#ifndef COMMON_ID_TABLE_H
#define COMMON_ID_TABLE_H

#include "protocol/types.h"

/* The kernel hands out ids in sequence, so they spread evenly: with 100,000 objects, a bucket holds about six. */
enum { ID_TABLE_BUCKETS = 16384 };

/* Only the table writes these members. */
struct id_entry {
    u32 id;
    struct id_entry *next_in_bucket;
    struct id_entry *older;
    struct id_entry *newer;
};

struct id_table {
    size_t count;
    struct id_entry *newest;
    struct id_entry *buckets[ID_TABLE_BUCKETS];
};

/* Returns the object with this id, or NULL. */
void *id_table_find(const struct id_table *table, u32 id);

/* The table must not hold this id yet. To change an object's id, remove the object and add it again. */
void id_table_add(struct id_table *table, struct id_entry *entry, u32 id);

/* The entry must be in the table. */
void id_table_remove(struct id_table *table, const struct id_entry *entry);

/* These two walk through the objects, newest first, and return NULL at the end. A walk does not visit the objects that
 * are added during it. To remove the current object during a walk, fetch the next one first. */
static inline void *id_table_first(const struct id_table *table) {
    return table->newest;
}

static inline void *id_table_next(const struct id_entry *entry) {
    return entry->older;
}

#endif
