/* Choose the counter for a call. Owns the slots' counters. */
#ifndef HOOK_COUNT_H
#define HOOK_COUNT_H

#include "hook/entries.h"
#include "hook/identity.h"

/* `caller` and `stack` are 0 unless the counts are by them. */
struct call_site {
    u32 function;
    u32 clock; /* 0 if the function takes none */
    u32 caller;
    u32 stack;
};

struct chosen_counter {
    struct counter *counter;
    bool is_shared;
};

static inline struct entry_key key_for(const struct arena *arena, u32 slot, const struct call_site *site) {
    struct entry_key key = {
        .function = (u16)site->function,
        .clock = (i32)site->clock,
        .caller = site->caller,
        .stack = site->stack,
    };
    if (!in_mode(MODES_BY_OWNER)) {
        key.slot = (u16)slot;
        return key;
    }
    key.pid = arena->slots[slot].pid;
    if (in_mode(MODE_BY_THREAD)) {
        key.tid = arena->slots[slot].tid;
    }
    return key;
}

static inline struct chosen_counter counter_of_entry(struct entry *entry, struct identity self) {
    bool is_whole_process = in_mode(MODE_BY_PROCESS) && !in_mode(MODE_BY_THREAD);
    bool is_shared = self.is_shared || is_whole_process || entry->key.slot == ANY_SLOT;
    return (struct chosen_counter){.counter = &entry->counter, .is_shared = is_shared};
}

static inline struct chosen_counter counter_of_slot(struct arena *arena, struct identity self,
                                                    const struct call_site *site) {
    struct counter *own = &arena->counters[self.slot][counter_index(site->function, site->clock)];
    return (struct chosen_counter){.counter = own, .is_shared = self.is_shared};
}

/* If the entries are used up, the call still counts, in its slot and without its rare clock or its caller. */
ALWAYS_INLINE struct chosen_counter choose_counter(struct arena *arena, struct identity self,
                                                   const struct call_site *site) {
    if (site->clock >= COMMON_CLOCKS || site->caller != 0 || site->stack != 0) {
        struct entry_key key = key_for(arena, self.slot, site);
        struct entry *entry = entry_for_key(arena, &key);
        if (entry != NULL) {
            return counter_of_entry(entry, self);
        }
    }
    return counter_of_slot(arena, self, site);
}

/* The tracer finds the counter by this, if it must finish or undo the counting. */
static inline void note_counter(struct hook_frame *frame, struct chosen_counter chosen) {
    STORE(progress_of(frame)->counter, (u32)((word)chosen.counter - (word)the_arena()));
}

/* In halves, which 32-bit code can do too. Additions commute, so another thread may come between them. */
ALWAYS_INLINE void increment(u64 *count, bool is_shared, volatile u8 *progress) {
    u32 *halves = (u32 *)count;
    u32 before = 0;
    bool is_done = false;
    while (!is_done) {
        before = LOAD(halves[0]);
        if (is_shared) {
            is_done = swap_visibly(&halves[0], before, before + 1, progress);
        } else {
            is_done = swap_visibly_alone(&halves[0], before, before + 1, progress);
        }
    }
    if (before + 1 == 0) {
        __atomic_add_fetch(&halves[1], 1, __ATOMIC_RELAXED);
    }
}

ALWAYS_INLINE void count_call(struct hook_frame *frame, struct chosen_counter chosen) {
    increment(&chosen.counter->calls, chosen.is_shared, &progress_of(frame)->call_counted);
}

ALWAYS_INLINE void count_fallback(struct hook_frame *frame, struct chosen_counter chosen) {
    increment(&chosen.counter->fell_back, chosen.is_shared, &progress_of(frame)->fallback_counted);
}

#endif
