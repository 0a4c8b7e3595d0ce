/* Find out which thread this is, and count its call. */
#include "hook.h"

enum { FRAME_REACH = 1024 };

/* `shared` is set unless the slot is surely this thread's alone. */
struct identity {
    u32 slot, shared;
};

static inline u16 *hint_for(struct arena *arena, u32 space, word pointer) {
    return &arena->hints[((u32)(pointer >> 6) + space) * 0x9e3779b1u >> 18];
}

static __attribute__((noinline)) struct identity search(struct arena *arena) {
    u32 used = arena->slots_used, space = (u32)config.space % SLOTS, nearest = space;
    word pointer = thread_pointer(), here = (word)&used, distance = -1;
    for (u32 slot = 1; slot < used && slot <= config.slot_mask; slot++) {
        const struct who *who = &arena->who[slot];
        if (who->space != space) continue;
        if (pointer && who->thread_pointer == pointer)
            return *hint_for(arena, space, pointer) = slot, (struct identity){slot, 0};
        word below = who->stack - here;
        if (below < who->depth && below < distance) distance = below, nearest = slot;
    }
    return (struct identity){nearest, 1};
}

/* This thread's own slot if it is at hand, else 0. */
static inline __attribute__((always_inline)) u32 known_slot(struct arena *arena) {
    u32 space = (u32)config.space % SLOTS, slot = arena->who[space].sole & config.slot_mask;
    if (slot) return slot;
    word pointer = thread_pointer();
    slot = *hint_for(arena, space, pointer) & config.slot_mask;
    return pointer && arena->who[slot].thread_pointer == pointer && arena->who[slot].space == space ? slot : 0;
}

static inline struct identity identify(struct arena *arena) {
    u32 slot = known_slot(arena);
    return slot ? (struct identity){slot, 0} : search(arena);
}

static inline void count(struct arena *arena, struct identity me, u32 function, u32 clock, u32 stack, int call,
                         int fell) {
    struct counter *counter = &arena->counters[me.slot][counter_of(function, clock < CLOCKS ? clock : CLOCKS)];
    if (clock >= CLOCKS || stack) {
        const struct who *who = &arena->who[me.slot];
        u32 owner = config.mode & MODE_BY_THREAD ? who->tid : config.mode & MODE_BY_PROCESS ? who->pid : me.slot;
        u32 entry = intern(arena, function, clock, owner, stack);
        if (entry) counter = &table_of(arena, config.mode).entries[entry].counter, me.shared = 1;
    }
    if (call) increment(&counter->calls, me.shared);
    if (fell) increment(&counter->fell, me.shared);
}

/* Just before a syscall in the vDSO. True if the syscall must be left out. */
static __attribute__((noinline)) int at_fallback(struct saved *saved) {
    u32 function = 0;
    while (function < FUNCTIONS && config.numbers[function] != syscall_number(saved)) function++;
    if (function == FUNCTIONS || !config.real[function]) return 0;
    if (!(config.mode & MODE_WRAP)) {
        u32 clock = takes_clock(function) ? syscall_argument(saved, 0) : 0;
        if (config.watched >> function & 1) count(the_arena(), identify(the_arena()), function, clock, 0, 0, 1);
        return 0;
    }
    for (word at = (word)&saved->above; at < (word)&saved->above + FRAME_REACH; at += sizeof(word)) {
        word *mark = (word *)at, state = *mark ^ mark_at(mark, 0);
        if (state <= FALLEN_CALL) return *mark = mark_at(mark, FALLEN_CALL), 0;
        /* A longjmp can leave a mark behind, so ours must also be where the syscall would write. */
        if (state == OUR_CALL && syscall_argument(saved, 1) == at + __builtin_offsetof(struct own_reading, time))
            return saved->result = -1, 1;
    }
    return 0;
}

static __attribute__((noinline)) int wrap(struct saved *saved, u32 function) {
    struct arena *arena = the_arena();
    volatile word mark = 0;
    mark = mark_at(&mark, PROGRAMS_CALL);
    u32 clock = takes_clock(function) ? argument(saved, 0) : 0;
    struct record record;
    record.function = function;
    record.clock = clock;
    saved->result = logged_call(saved, &mark, &record);
    int fell = mark == mark_at(&mark, FALLEN_CALL);
    mark = 0;
    if (config.watched >> function & 1) {
        struct identity me = identify(arena);
        record.pid = arena->who[me.slot].pid;
        record.tid = arena->who[me.slot].tid;
        record.stack = config.mode & (MODE_CALLER | MODE_STACK) ? unwind(arena, saved, record.tid ?: record.pid) : 0;
        count(arena, me, function, clock, config.mode & MODE_LOG ? 0 : record.stack, 1, fell);
        if (config.mode & MODE_LOG) publish(arena, &record);
    }
    return 1;
}

/* True if the call has been made, with its result in `saved`. */
int hook(struct saved *saved) {
    u32 function = saved->which;
    if (function >= FUNCTIONS) return at_fallback(saved);
    if (config.mode & MODE_WRAP) return wrap(saved, function);
    u32 clock = takes_clock(function) ? argument(saved, 0) : 0;
    if (config.watched >> function & 1) count(the_arena(), identify(the_arena()), function, clock, 0, 1, 0);
    return 0;
}
