/* Counters, and the entries that give one a key. */
#ifndef PROTOCOL_ENTRIES_H
#define PROTOCOL_ENTRIES_H

#include "protocol/types.h"

struct counter {
    u64 calls;
    u64 fell_back;
};

/* In a key: several threads, or the tracer, may add to this entry at once. */
enum { ANY_SLOT = 0xffff };

/* What a count is of, where a slot's own counters cannot say it. Fields that the mode does not use are 0. */
struct entry_key {
    u16 function;
    u16 slot; /* keeps threads off each other's cache lines; or ANY_SLOT */
    i32 clock;
    u32 pid;
    u32 tid;
    u32 caller; /* a frame, or CALLER_IS_STACK and a node */
    u32 stack;  /* a node */
};

struct entry {
    struct entry_key key;
    struct counter counter;
} ON_ITS_OWN_CACHE_LINE;

/* Whether the entry with the key `found` may count a call whose key is `wanted`. */
ALWAYS_INLINE bool key_serves(const struct entry_key *found, const struct entry_key *wanted) {
    return found->function == wanted->function && found->caller == wanted->caller &&
           (found->slot == wanted->slot || found->slot == ANY_SLOT) && found->stack == wanted->stack &&
           found->clock == wanted->clock && found->pid == wanted->pid && found->tid == wanted->tid;
}

#endif
