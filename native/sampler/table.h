/* Things by pid or tid. Each thing starts with its entry, and the table owns none of them. */
#ifndef SAMPLER_TABLE_H
#define SAMPLER_TABLE_H

#include "protocol/types.h"

enum { BUCKET_COUNT = 4096 };

struct entry {
    struct entry *next;
    u32 id;
};

struct table {
    struct entry *buckets[BUCKET_COUNT];
};

void *table_find(const struct table *table, u32 id);
void table_add(struct table *table, struct entry *entry, u32 id);
void table_remove(struct table *table, const struct entry *entry);

/* The thing after `entry`, or with NULL the first. To remove one on the way, fetch its successor first. */
void *table_next(const struct table *table, const struct entry *entry);

#endif
