/* The memory that the tracer shares with a program and all that it forks. docs/architecture.md tells its life.
 * The program can overwrite all of it, so neither side trusts an index that it reads here. */
#ifndef PROTOCOL_ARENA_H
#define PROTOCOL_ARENA_H

#include "protocol/config.h"
#include "protocol/frame.h"
#include "protocol/live_settings.h"
#include "protocol/requests.h"
#include "protocol/ring.h"
#include "protocol/rules.h"
#include "protocol/shortcuts.h"
#include "protocol/warp.h"

enum { SLOT_ROOM = 4096, COMPACT_SLOT_ROOM = 1024, HINT_BITS = 14 };
enum { ENTRY_ROOM = 1 << 16, COMPACT_ENTRY_ROOM = 1 << 12 };

enum { RING_TIMEOUT_ROOM = 1 << 13 };

/* Stacks share only their inner ends, so each different one takes nearly a node for each of its frames. */
enum { NODE_ROOM = 1 << 20 };

/* A thread pointer is hashed without its low bits, which its alignment fixes. The factor is 2^32 / golden ratio. */
enum { THREAD_POINTER_SHIFT = 6, HASH_FACTOR = 0x9e3779b1 };

/* A stack pointer is hashed without the low bits that differ from one call of a thread to the next. */
enum { STACK_POINTER_SHIFT = 14, STACK_HINT_BITS = 12 };

/* The kernel's FUTEX_OWNER_DIED. A hook that finds it lets every call pass. */
enum { TRACER_HAS_GONE = 1 << 30 };

/* How long a thread of a started command waits for a tracer that makes no progress. An attached one never waits. */
#define PATIENCE (5 * SECOND)

/* A slot has a counter for each function, and before it one for each common clock if the function takes a clock. */
enum { COMMON_CLOCKS = 12, COUNTERS_PER_SLOT = FUNCTION_COUNT + CLOCK_FUNCTION_COUNT * COMMON_CLOCKS };

/* The counter that a function has for any other clock serves only when the entries are used up. */
static inline u32 counter_index(u32 function, u32 clock) {
    u32 first = function + traits_of(function)->clock_functions_before * COMMON_CLOCKS;
    if (!takes_clock(function)) {
        return first;
    }
    if (clock >= COMMON_CLOCKS) {
        return first + COMMON_CLOCKS;
    }
    return first + clock;
}

/* Each thread has a slot. So has each address space, for calls whose thread cannot be told. Slot 0 is nobody's.
 * The tracer writes a slot, while the thread that it describes is stopped or has ended, unless a field says otherwise.
 */
struct slot {
    u64 thread_pointer; /* 0 if it does not tell this thread from the others */
    u64 stack_top;      /* 0 if it is not known */
    u32 stack_depth;    /* how far below the top the stack is surely this thread's */
    u16 space;          /* in a thread's slot: its address space's */
    u16 sole_thread;    /* in an address space's slot: its thread's, as long as it has had only one */
    u32 pid;
    u32 tid;
    u64 own_stack; /* in a thread's slot: see below. The rule server extends it */
    /* In an address space's slot: */
    i64 clock_offset; /* what its time namespace adds to the tracer's CLOCK_MONOTONIC */
    u32 loads_seen;   /* whoever walks a stack: the loader's count, and the view that stands for it */
    u32 view;
    bool must_not_spin; /* a real-time thread could keep the tracer off its CPU, or be killed by RLIMIT_RTTIME */
} ON_ITS_OWN_CACHE_LINE;

/* What a slot has besides, in the modes that walk stacks. */
struct walk_slot {
    /* In a thread's slot: */
    u64 left_hook_at; /* the hook, as the next: see hook/timing.h */
    u32 calls_until_timing;
    u32 quick_entry;     /* the offset in the arena of the entry of its latest call, if that was quick; else 0 */
    bool has_had_signal; /* so it may be in a handler that has interrupted an interpreter */
    /* In an address space's slot, or 0 until the tracer knows them: */
    u64 loader_count_address;
    u32 interpreter;
} ON_ITS_OWN_CACHE_LINE;

/* The stack that a thread was made with lasts as long as the thread. One u64 holds its top, and how many pages below
 * that have been found readable, so that the two change together. */
enum { OWN_STACK_PAGE_BITS = 12, MOST_OWN_STACK_PAGES = (1 << OWN_STACK_PAGE_BITS) - 1 };

static inline u64 own_stack_of(u64 top, u32 pages) {
    return top << OWN_STACK_PAGE_BITS | pages;
}

static inline word own_stack_top(u64 own_stack) {
    return (word)(own_stack >> OWN_STACK_PAGE_BITS);
}

static inline word page_of(word address) {
    return address & ~(word)(SMALLEST_PAGE - 1);
}

static inline bool may_be_on_own_stack(u64 own_stack, word address) {
    return own_stack_top(own_stack) - address < (word)(MOST_OWN_STACK_PAGES - 1) * SMALLEST_PAGE;
}

static inline word own_stack_bottom(u64 own_stack) {
    return page_of(own_stack_top(own_stack)) - (word)(own_stack & MOST_OWN_STACK_PAGES) * SMALLEST_PAGE;
}

/* Stacks are a tree that grows outwards from the call. */
struct node {
    u32 frame;
    u32 inner; /* the node of the frames inside this one; 0 for none */
};

struct node_table {
    u32 index[2 * NODE_ROOM];
    struct node nodes[NODE_ROOM];
};

/* Sums over the calls that the hook has timed: its own work, and the gap from there to the end of the next call. */
struct hook_timing {
    u32 calls;
    u32 work_ns;
    u32 gaps;
    u32 gap_ns;
};

/* The hook writes the counters and the tables, which only grow; place 0 of a table stays empty. */
struct arena {
    u64 magic;        /* the tracer, at set-up */
    u64 code;         /* the tracer, at set-up: where the hook lies, for the next attach to find */
    u32 lifeline;     /* the tracer's id, until it or the kernel writes TRACER_HAS_GONE; see collect/lifeline.h */
    u32 calls_missed; /* the hook: not 0 if a call has found every stack claimed */
    u32 slots_used;   /* the tracer: all slots from this one on are empty */
    u32 serial;       /* the tracer, at set-up: it tells this arena from those of later programs */
    u32 answers;      /* the tracer: how many it has answered */
    u32 gave_up_at;   /* the hook: `answers`, plus one, when a wait last ran out */
    u32 entries_used; /* the hook, as for all that follow: the last one taken */
    u32 nodes_used;
    u32 rules_used;
    u32 views_used;
    u32 shortcuts_used;
    u32 last_ticket;
    u32 questions_asked; /* these two tell the tracer that there is something new */
    u32 requests_made;
    struct hook_timing timing; /* the tracer takes it, and leaves zeros */

    struct published_settings live ON_ITS_OWN_CACHE_LINE;
    struct published_warp warp ON_ITS_OWN_CACHE_LINE;
    struct slot slots[SLOT_ROOM] ON_ITS_OWN_CACHE_LINE;
    u16 hints[1 << HINT_BITS]; /* the hook: from a hash of the thread pointer to the slot that had it last */
    u32 stack_hints[1 << STACK_HINT_BITS]; /* the trampoline: from a hash of the stack pointer to the frame to try first
                                            */
    u32 compact_entry_index[2 * COMPACT_ENTRY_ROOM];
    union {
        struct entry compact_entries[COMPACT_ENTRY_ROOM];
        i64 ring_timeouts[RING_TIMEOUT_ROOM][2]; /* a warp's tracer: timespecs for io_uring to read */
    };
    struct counter counters[SLOT_ROOM][COUNTERS_PER_SLOT]; /* MODE_COMPACT maps COMPACT_SLOT_ROOM of them */
    u32 entry_index[2 * ENTRY_ROOM];
    struct entry entries[ENTRY_ROOM];

    /* What follows is mapped only in the modes that need it. */
    struct ring ring;
    struct node_table node_table;
    struct rule_table rule_table;
    struct request_table request_table;
    struct walk_slot walk_slots[SLOT_ROOM];
    struct shortcut_table shortcut_table;
};

static inline u32 size_of_copy(u32 mode) {
    if (mode & MODE_STACK) {
        return COPY_FOR_STACK;
    }
    return COPY_FOR_CALLER;
}

/* NULL unless the thread's latest call was counted quickly. The program can write anything there. */
static inline struct entry *quick_entry_of(struct arena *arena, u32 slot) {
    u32 place = (arena->walk_slots[slot].quick_entry - (u32)offsetof(struct arena, entries)) / sizeof(struct entry);
    if (place >= ENTRY_ROOM) {
        return NULL;
    }
    return &arena->entries[place];
}

struct entry_table {
    u32 *index; /* twice as long as `entries` */
    struct entry *entries;
    u32 room;
};

static inline struct entry_table entry_table_of(struct arena *arena, u32 mode) {
    if (mode & MODE_COMPACT) {
        return (struct entry_table){arena->compact_entry_index, arena->compact_entries, COMPACT_ENTRY_ROOM};
    }
    return (struct entry_table){arena->entry_index, arena->entries, ENTRY_ROOM};
}

#endif
