/* What the tracer and the hook share. The layout is the same for 32- and 64-bit code.
 * The traced program can overwrite all of an arena, so neither side trusts an index read from it. */
#ifndef ARENA_H
#define ARENA_H

typedef __UINT8_TYPE__ u8;
typedef __UINT16_TYPE__ u16;
typedef __UINT32_TYPE__ u32;
typedef __INT32_TYPE__ i32;
typedef __UINT64_TYPE__ u64 __attribute__((aligned(8)));
typedef __INT64_TYPE__ i64 __attribute__((aligned(8)));
typedef unsigned long word;

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define SWAP_IF(place, expected, value) __sync_bool_compare_and_swap(&(place), expected, value)
#define LINE __attribute__((aligned(64)))
#define MAGIC 0x65706f63736f7364

/* In the order of FUNCTIONS in vdsoscope/calls.py. */
enum { F_GETTIME, F_GETTIME64, F_GETRES, F_GETRES64, F_GETTIMEOFDAY, F_TIME, F_GETCPU, F_GETRANDOM, FUNCTIONS };
static inline int takes_clock(u32 function) { return function <= F_GETRES64; }

enum {
    MODE_LOG = 1,
    MODE_DURATION = 2,
    MODE_CALLER = 4,
    MODE_STACK = 8,
    MODE_WRAP = MODE_LOG | MODE_CALLER | MODE_STACK, /* the hook must see the call return */
    MODE_BY_THREAD = 16,
    MODE_BY_PROCESS = 32,
    MODE_FSGSBASE = 64,
    MODE_COMPACT = 128, /* plain counting maps little, as every byte counts against the limit for mlockall */
};

/* The start of the code mapping, private to each process. vdsoscope/tracing/plan.py fills in the rest. */
struct config {
    u64 space, arena; /* up to `magic`, these are the tracer's */
    u32 mode;
    u32 quick_clocks; /* CLOCKS if clock_gettime is only counted, else 0 */
    u32 watched;      /* a bit a function */
    u32 slot_mask;
    u64 magic, identity;
    u32 gate;
    u32 blind; /* a bit for each function whose fallbacks cannot all be seen */
    u32 patches, patch_count;
    u32 real[FUNCTIONS];    /* where each function goes on; 0 if it is not hooked */
    u32 numbers[FUNCTIONS]; /* its fallback syscall */
    char name[16];
};

struct patch {
    u32 offset, size;
    u8 before[8], after[8];
};

/* Counters: one for each common clock of each function, and one for a clock that found no room in `entries`. */
enum { CLOCKS = 12, COUNTERS = 4 * (CLOCKS + 1) + 4, SLOTS = 4096, HINTS = 16384 };
struct counter {
    u64 calls, fell;
};

static inline u32 counter_of(u32 function, u32 clock) {
    return takes_clock(function) ? function * (CLOCKS + 1) + clock : 4 * CLOCKS + function;
}

/* A slot is a thread's. An address space has one too, for calls whose thread cannot be told. */
struct who {
    u64 thread_pointer, stack;
    u32 depth; /* how far below `stack` is surely its own */
    u16 space;
    u16 sole; /* in a space's slot: its only thread's */
    u32 pid, tid;
};

/* A counter for a rare key, or a node in the tree of stacks. */
enum { ENTRIES = 1 << 16, FEW_ENTRIES = 1 << 12, FEW_SLOTS = 1024, NODE = 0xff };
struct entry {
    u32 function, clock; /* NODE and a frame, for a node */
    u32 owner, stack;    /* a node's stack is the frames inside it */
    struct counter counter;
};

/* How to get from a return address to the next one; or for a key with IS_PAGE, whether that page can be read. */
enum { RULES = 1 << 16, MAX_DEPTH = 128, ASKED = 1, ANSWERED = 2, FRAME_LOST = 1, FRAME_TOO_DEEP = 2 };
enum { FROM_STACK, FROM_FRAME, FROM_CFA };
enum { WRAPPER = 1, OUTERMOST = 2, LOST = 4, CFA_STORED = 8, FRAME_SAVED = 16, SIGNAL = 32, CHECKED = 64 };
#define IS_PAGE (1ull << 63)
struct rule {
    u64 key;
    u32 pid, state;
    u64 code, mark_at, mark; /* the 8 bytes before the address, and 8 of its object's build id */
    u32 frame;               /* its number in the report */
    i32 cfa_offset, return_offset, frame_offset;
    u8 cfa_base, return_base, frame_base, flags;
    u32 padding;
};

enum { KIND_VDSO, KIND_HIDDEN /* a syscall in place of a vDSO call */, KIND_SYSCALL, KIND_VSYSCALL, KIND_URING };
enum {
    FELL = 1,
    FELL_UNKNOWN = 2,
    COARSE = 4,
    TIMED = 8,
    NO_RESULT = 16,
    HAS_FIRST = 32,
    HAS_SECOND = 64, /* which of the output pointers were given */
    UNTIMED = 128,
};

struct record {
    u32 ticket; /* written last */
    u32 pid, tid;
    i32 clock; /* gettimeofday: the time zone; a syscall: its ABI */
    u64 time, duration;
    i64 result, first, second;
    u32 stack;
    u16 function;
    u8 kind, flags;
};

enum { RING = 1 << 16 };
#define PATIENCE 5000000000ull         /* nanoseconds without progress */
#define ATTACHED_PATIENCE 250000000ull /* for a rule, never for the log */

struct arena {
    u64 magic, code;
    u32 slots_used, entries_used;
    u32 patient;      /* wait for room in the ring */
    u32 counter_safe; /* the tracer sees every syscall, and none has forbidden the counter */
    u32 listening, rules_used, answers, unanswered;
    u32 head LINE;
    u32 tail LINE;
    u32 gave_up; /* the tail, plus one, at which a wait ran out */
    u32 holes;
    struct who who[SLOTS] LINE;
    u16 hints[HINTS]; /* from a hash of the thread pointer to a slot */
    u32 few_index[2 * FEW_ENTRIES];
    struct entry few_entries[FEW_ENTRIES];
    struct counter counters[SLOTS][COUNTERS]; /* MODE_COMPACT ends after FEW_SLOTS of them */
    u32 index[2 * ENTRIES];
    struct entry entries[ENTRIES];
    /* Only mapped where MODE_WRAP needs them. */
    u32 voided[RING]; /* a ticket to pass over, as its record is still being written for an earlier one */
    struct record records[RING];
    u32 rule_index[2 * RULES];
    struct rule rules[RULES];
};

struct table {
    u32 *index;
    struct entry *entries;
    u32 size;
};

static inline struct table table_of(struct arena *arena, u32 mode) {
    if (mode & MODE_COMPACT) return (struct table){arena->few_index, arena->few_entries, FEW_ENTRIES};
    return (struct table){arena->index, arena->entries, ENTRIES};
}

/* A record to fill and then commit with STORE(record->ticket, *ticket), or 0 if the ring is full. */
static inline struct record *reserve(struct arena *arena, u32 *ticket) {
    for (int tries = 0; tries < RING; tries++) {
        u32 tail = LOAD(arena->tail), head = LOAD(arena->head);
        if (head - tail >= RING) {
            if (tail == LOAD(arena->tail)) break;
        } else if (SWAP_IF(arena->head, head, head + 1)) {
            *ticket = head + 1;
            if (!arena->holes || arena->voided[head % RING] != head + 1) return &arena->records[head % RING];
        }
    }
    return 0;
}

#endif
