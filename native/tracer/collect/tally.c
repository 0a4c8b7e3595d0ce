#include "tracer/collect/tally.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

enum { FIRST_ROOM = 256 };

static bool is_empty(const struct count_message *row) {
    return row->calls == 0 && row->fell_back == 0;
}

static size_t hash_of(const struct count_key *key) {
    const u64 golden_ratio = 0x9e3779b97f4a7c15;
    u32 parts[sizeof *key / sizeof(u32)];
    memcpy(parts, key, sizeof parts);
    u64 hash = 0;
    for (size_t i = 0; i < LENGTH_OF(parts); i++) {
        hash = (hash + parts[i]) * golden_ratio;
    }
    return hash >> 32;
}

/* The key's row, or the empty one where it belongs. */
static struct count_message *find_row(const struct tally *tally, const struct count_key *key) {
    for (size_t place = hash_of(key);; place++) {
        struct count_message *row = &tally->rows[place & (tally->room - 1)];
        if (is_empty(row) || memcmp(&row->key, key, sizeof *key) == 0) {
            return row;
        }
    }
}

static void grow(struct tally *tally) {
    struct tally old = *tally;
    tally->room = 2 * old.room;
    if (tally->room == 0) {
        tally->room = FIRST_ROOM;
    }
    tally->rows = allocate(tally->room * sizeof *tally->rows);
    for (const struct count_message *row = tally_next(&old, NULL); row != NULL; row = tally_next(&old, row)) {
        *find_row(tally, &row->key) = *row;
    }
    free(old.rows);
}

void tally_add(struct tally *tally, struct count_key key, u64 calls, u64 fell_back) {
    if (tally->filter != NULL && is_call(key.kind) &&
        !passes_filter(tally->filter, key.kind, key.function, key.has_clock, key.clock)) {
        tally->left_out |= 1U << key.function;
        return;
    }
    key.clock = counted_clock(key.clock);
    if (!(tally->mode & MODES_BY_OWNER)) {
        key.pid = 0;
    }
    if (!(tally->mode & MODE_BY_THREAD)) {
        key.tid = 0;
    }
    if (2 * tally->used >= tally->room) {
        grow(tally);
    }
    struct count_message *row = find_row(tally, &key);
    if (is_empty(row)) {
        row->key = key;
        tally->used++;
    }
    row->calls += calls;
    row->fell_back += fell_back;
    tally->calls += calls;
}

void tally_clear(struct tally *tally) {
    free(tally->rows);
    tally->rows = NULL;
    tally->room = 0;
    tally->used = 0;
}

const struct count_message *tally_next(const struct tally *tally, const struct count_message *previous) {
    size_t place = 0;
    if (previous != NULL) {
        place = previous - tally->rows + 1;
    }
    for (; place < tally->room; place++) {
        if (!is_empty(&tally->rows[place])) {
            return &tally->rows[place];
        }
    }
    return NULL;
}

struct count_key key_of_call(enum kind kind, u32 function, i32 clock) {
    struct count_key key = {.kind = kind, .function = function};
    if (takes_clock(function)) {
        key.has_clock = true;
        key.clock = clock;
    }
    return key;
}

struct count_key key_of_record(const struct record *record) {
    struct count_key key = {.kind = record->kind};
    if (is_call(record->kind)) {
        key = key_of_call(record->kind, record->call.function, record->call.clock.clock);
    } else if (record->kind == KIND_SYSCALL) {
        key.abi = record->syscall.abi;
        key.syscall = record->syscall.number;
        key.has_clock = record->syscall.has_clock;
        key.clock = record->syscall.clock;
        key.vdso_would_serve = (record->flags & RECORD_VDSO_WOULD_SERVE) != 0;
    } else {
        key.opcode = record->uring.opcode;
        key.unread = record->uring.unread;
    }
    key.pid = record->pid;
    key.tid = record->tid;
    return key;
}
