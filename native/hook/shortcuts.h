/* Find the entry for a call by its caller without walking, if an earlier walk has gone the same way. A walk depends
 * only on what it reads, so where all of that is the same, so is the caller. Owns the arena's shortcuts.
 *
 * A signpost is only a guess: the shortcut and the entry that it names are checked. Neither ever changes, so a thread
 * can be interrupted or taken out anywhere, and there is nothing to undo. */
#ifndef HOOK_SHORTCUTS_H
#define HOOK_SHORTCUTS_H

#include "hook/count.h"
#include "hook/stack.h"

/* By any way of the call's signpost, or by a new one, or else by a full walk. NULL if there is no room. */
struct entry *search_for_entry(struct hook_frame *frame, u32 slot, u32 function, u32 clock);

/* For a call whose shortcut has led to that rule. NULL if there is no room. */
struct entry *entry_by_python_caller(struct hook_frame *frame, u32 slot, u32 function, u32 clock, u32 rule);

/* A forked child has its parent's addresses, and shares the signposts. */
ALWAYS_INLINE struct signpost *signpost_for(struct arena *arena, const struct hook_frame *frame, u32 clock) {
    u32 call = (u32)(word)anchor_of(frame) + (u32)return_address_of(frame) + clock;
    u32 hash = (call + (own_space() << SIGNPOST_SPACE_SHIFT)) * HASH_FACTOR;
    return &arena->shortcut_table.signposts[hash >> (32 - SIGNPOST_BITS)];
}

/* Read once, so that what has been tested is what is used. */
ALWAYS_INLINE word place_of(const struct check *check) {
    return (word) * (const volatile u64 *)&check->place;
}

/* `reach` is a safe_reach(). The values are measured from `origin`. */
ALWAYS_INLINE bool stack_holds(const struct check checks[MOST_WRAPPERS], word anchor, word reach, word origin) {
#pragma GCC unroll 4
    for (u32 i = 0; i < MOST_WRAPPERS; i++) {
        word distance = place_of(&checks[i]);
        if (distance == 0) {
            break;
        }
        if (RARELY(distance > reach || *(const word *)(anchor + distance) != origin + (word)checks[i].value)) {
            return false;
        }
    }
    return true;
}

/* Only once the stack has been found the same. Then each of these reads is the one that the walk would make next. */
ALWAYS_INLINE bool lasting_memory_holds(const struct check checks[MOST_LASTING_CHECKS]) {
#pragma GCC unroll 7
    for (u32 i = 0; i < MOST_LASTING_CHECKS; i++) {
        word address = place_of(&checks[i]);
        if (address == 0) {
            break;
        }
        if (RARELY(lasting_u32_at(address) != (u32)checks[i].value)) {
            return false;
        }
    }
    return true;
}

ALWAYS_INLINE bool shortcut_holds(const struct arena *arena, const struct shortcut *shortcut,
                                  const struct hook_frame *frame, word safe_size) {
    word anchor = (word)anchor_of(frame);
    word reach = safe_reach(frame, safe_size);
    if (RARELY((word)shortcut->return_address != return_address_of(frame) ||
               shortcut->view != arena->slots[own_space()].view)) {
        return false;
    }
    return stack_holds(shortcut->return_addresses, anchor, reach, 0) &&
           stack_holds(shortcut->frame_pointers, anchor, reach, anchor) && lasting_memory_holds(shortcut->lasting);
}

/* NULL if the way is not this call's. `site` lacks the caller. */
ALWAYS_INLINE struct entry *follow_way(struct arena *arena, u32 way, struct hook_frame *frame, u32 slot,
                                       struct call_site site, word safe_size) {
    const struct shortcut *shortcut = &arena->shortcut_table.shortcuts[(way >> WAY_SHIFT) % SHORTCUT_ROOM];
    struct entry *entry = &arena->entries[way % ENTRY_ROOM];
    /* Or gcc works out each member's address anew, from the arena's. */
    __asm__("" : "+r"(shortcut), "+r"(entry));
    if (RARELY(!shortcut_holds(arena, shortcut, frame, safe_size))) {
        return NULL;
    }
    site.caller = shortcut->caller;
    if (RARELY(site.caller & CALLER_IS_IN_PYTHON)) {
        return entry_by_python_caller(frame, slot, site.function, site.clock, site.caller & ~(u32)CALLER_IS_IN_PYTHON);
    }
    struct entry_key key = key_for(arena, slot, &site);
    if (RARELY(!key_serves(&entry->key, &key))) {
        return NULL;
    }
    return entry;
}

/* NULL if there is no room. Most calls go the latest way, whose wrappers lie in the one page that is always safe. */
ALWAYS_INLINE struct entry *entry_by_caller(struct arena *arena, struct hook_frame *frame, u32 slot,
                                            struct call_site site) {
    struct entry *entry = NULL;
    if (TAKES_SHORTCUTS) {
        u32 latest = LOAD(signpost_for(arena, frame, site.clock)->ways[0]);
        entry = follow_way(arena, latest, frame, slot, site, SMALLEST_PAGE);
    }
    if (RARELY(entry == NULL)) {
        return search_for_entry(frame, slot, site.function, site.clock);
    }
    return entry;
}

#endif
