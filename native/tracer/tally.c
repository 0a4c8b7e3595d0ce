/* The totals, by whatever the report is to tell apart. */
#include "tracer.h"

static struct row {
    struct key key;
    u64 calls, fell;
} *rows;
static size_t room, used;
static u64 total;

static struct row *find(const struct key *key) {
    u64 hash = key->clock;
    const u32 parts[] = {key->kind, key->function, key->pid, key->tid, key->stack};
    for (size_t i = 0; i < COUNT(parts); i++) hash = (hash + parts[i]) * 0x9e3779b97f4a7c15;
    for (size_t at = hash >> 32;; at++) {
        struct row *row = &rows[at & (room - 1)];
        if (!(row->calls | row->fell) || !memcmp(&row->key, key, sizeof *key)) return row;
    }
}

void tally(struct key key, u64 calls, u64 fell) {
    if (!(options.mode & (MODE_BY_THREAD | MODE_BY_PROCESS))) key.pid = 0;
    if (!(options.mode & MODE_BY_THREAD)) key.tid = 0;
    if (2 * used >= room) {
        struct row *old = rows, *end = rows + room;
        rows = allocate((room = room ? 2 * room : 256) * sizeof *rows);
        for (struct row *row = old; row < end; row++)
            if (row->calls | row->fell) *find(&row->key) = *row;
        free(old);
    }
    struct row *row = find(&key);
    used += !(row->calls | row->fell);
    row->key = key, row->calls += calls, row->fell += fell;
    total += calls;
}

u64 tallied(void) { return total; }

void report_tally(void) {
    for (struct row *row = rows; row < rows + room; row++) {
        const struct key *k = &row->key;
        if (row->calls)
            tell("count %u %u %lld %u %u %u %llu %llu", k->kind, k->function, (long long)k->clock, k->pid, k->tid,
                 k->stack, (unsigned long long)row->calls, (unsigned long long)row->fell);
    }
}
