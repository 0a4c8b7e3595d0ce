/* Which thread is this? The hook cannot ask the kernel, so it matches what the tracer has written into the slots.
 * Owns the arena's hints. */
#ifndef HOOK_IDENTITY_H
#define HOOK_IDENTITY_H

#include "hook/machine.h"

struct identity {
    u32 slot;
    bool is_shared; /* other threads may count in that slot too */
};

/* By the thread pointer, or else by the nearest stack, or else the address space's own slot. */
struct identity search_slots(struct arena *arena, word stack_pointer);

static inline u32 own_space(void) {
    return config.settings.space % SLOT_ROOM;
}

/* Whether a thread may wait for the tracer. Without a syscall, spinning is the only way. */
static inline bool may_spin(const struct arena *arena) {
    return !has_tracer_gone(arena) && !arena->slots[own_space()].must_not_spin;
}

static inline u16 *hint_for(struct arena *arena, word pointer) {
    u32 hash = ((u32)(pointer >> THREAD_POINTER_SHIFT) + own_space()) * HASH_FACTOR;
    return &arena->hints[hash >> (32 - HINT_BITS)];
}

/* This thread's own slot if it takes no search, else 0. */
ALWAYS_INLINE u32 known_slot(struct arena *arena) {
    u32 sole = arena->slots[own_space()].sole_thread & config.settings.slot_mask;
    if (sole != 0) {
        return sole;
    }
    word pointer = thread_pointer();
    u32 hinted = *hint_for(arena, pointer) & config.settings.slot_mask;
    const struct slot *slot = &arena->slots[hinted];
    if (pointer != 0 && slot->thread_pointer == pointer && slot->space == own_space()) {
        return hinted;
    }
    return 0;
}

static inline struct identity identify(struct arena *arena, const struct hook_frame *frame) {
    u32 slot = known_slot(arena);
    if (slot != 0) {
        return (struct identity){.slot = slot, .is_shared = false};
    }
    return search_slots(arena, (word)anchor_of(frame));
}

#endif
