#include "hook/shortcuts.h"

#include "hook/recorded_walk.h"
#include "hook/unwind.h"
#include "protocol/tables.h"

_Static_assert(ENTRY_ROOM == 1 << WAY_SHIFT && SHORTCUT_ROOM <= 1 << WAY_SHIFT, "a way holds the place of each");

/* Into a place that is still all zeros. */
static void copy_checks(struct check *copy, const struct check *original, u32 room) {
    u32 count = count_checks(original, room);
    for (u32 i = 0; i < count; i++) {
        copy[i] = original[i];
    }
}

static void copy_shortcut(struct shortcut *copy, const struct shortcut *original) {
    copy->return_address = original->return_address;
    copy->caller = original->caller;
    copy->view = original->view;
    copy_checks(copy->return_addresses, original->return_addresses, MOST_WRAPPERS);
    copy_checks(copy->frame_pointers, original->frame_pointers, MOST_WRAPPERS);
    copy_checks(copy->lasting, original->lasting, MOST_LASTING_CHECKS);
}

/* Of one that holds for this call, which is added if there is none; 0 if there is no room. */
static u32 place_of_shortcut(const struct hook_frame *frame, word safe_size, const struct shortcut *fresh) {
    struct arena *arena = the_arena();
    struct shortcut_table *table = &arena->shortcut_table;
    u32 hash = hash_in(hash_in(0, fresh->caller), fresh->view);
    for (u32 probe = 0; probe < MOST_PROBES; probe++) {
        u32 *link = &table->index[link_index(hash, probe, SHORTCUT_ROOM)];
        u32 place = LOAD(*link) % SHORTCUT_ROOM;
        if (place == 0) {
            place = take_place(&arena->shortcuts_used, SHORTCUT_ROOM);
            if (place != 0) {
                copy_shortcut(&table->shortcuts[place], fresh);
                STORE(*link, place);
            }
            return place;
        }
        const struct shortcut *known = &table->shortcuts[place];
        if (known->caller == fresh->caller && shortcut_holds(arena, known, frame, safe_size)) {
            return place;
        }
    }
    return 0;
}

static void put_up_way(struct signpost *signpost, u32 way) {
    for (u32 i = WAYS_PER_SIGNPOST - 1; i > 0; i--) {
        STORE(signpost->ways[i], LOAD(signpost->ways[i - 1]));
    }
    STORE(signpost->ways[0], way);
}

static struct entry *entry_for_site(u32 slot, const struct call_site *site) {
    struct arena *arena = the_arena();
    struct entry_key key = key_for(arena, slot, site);
    return entry_for_key(arena, &key);
}

struct entry *entry_by_python_caller(struct hook_frame *frame, u32 slot, u32 function, u32 clock, u32 rule) {
    const struct step *step = &the_arena()->rule_table.rules[rule % RULE_ROOM].step;
    struct call_site site = {.function = function, .clock = clock, .caller = find_python_caller(frame, slot, step)};
    return entry_for_site(slot, &site);
}

/* NULL if the call can have none. Not inlined, as a walk that waits needs the stack that this one takes. */
static __attribute__((noinline)) struct entry *entry_by_new_way(const struct hook_frame *frame, u32 slot,
                                                                struct call_site site, word safe_size) {
    struct arena *arena = the_arena();
    struct shortcut shortcut;
    struct signpost *signpost = signpost_for(arena, frame, site.clock);
    enum outcome outcome = record_walk(frame, slot, &shortcut);
    if (outcome == RECORDING_IS_HOPELESS) {
        put_up_way(signpost, WAY_IS_TO_WALK);
    }
    if (outcome != RECORDING_IS_WHOLE) {
        return NULL;
    }
    u32 place = place_of_shortcut(frame, safe_size, &shortcut);
    if (shortcut.caller & CALLER_IS_IN_PYTHON) {
        if (place != 0) {
            put_up_way(signpost, place << WAY_SHIFT);
        }
        return NULL;
    }
    site.caller = shortcut.caller;
    struct entry *entry = entry_for_site(slot, &site);
    if (entry != NULL && place != 0) {
        put_up_way(signpost, place << WAY_SHIFT | (u32)(entry - arena->entries));
    }
    return entry;
}

/* NULL if the call can have no shortcut. */
ALWAYS_INLINE struct entry *entry_by_any_way(struct hook_frame *frame, u32 slot, struct call_site site) {
    struct arena *arena = the_arena();
    const struct signpost *signpost = signpost_for(arena, frame, site.clock);
    word safe_size = safe_stack_size(frame, &arena->slots[slot]);
    for (u32 i = 0; i < WAYS_PER_SIGNPOST; i++) {
        u32 way = LOAD(signpost->ways[i]);
        if (way == 0) {
            break;
        }
        if (way == WAY_IS_TO_WALK) {
            return NULL;
        }
        struct entry *entry = follow_way(arena, way, frame, slot, site, safe_size);
        if (entry != NULL) {
            return entry;
        }
    }
    return entry_by_new_way(frame, slot, site, safe_size);
}

struct entry *search_for_entry(struct hook_frame *frame, u32 slot, u32 function, u32 clock) {
    struct call_site site = {.function = function, .clock = clock};
    if (TAKES_SHORTCUTS) {
        struct entry *entry = entry_by_any_way(frame, slot, site);
        if (entry != NULL) {
            return entry;
        }
    }
    site.caller = find_caller(frame, slot);
    return entry_for_site(slot, &site);
}
