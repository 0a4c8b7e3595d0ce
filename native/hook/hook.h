/* The code that runs inside a traced process. It makes no syscall, uses no libc, TLS or vector
 * register, needs little stack, and may be re-entered from a signal handler at any point. */
#ifndef HOOK_H
#define HOOK_H

#include "arena.h"
#include "offsets.h"

#pragma GCC visibility push(hidden)

extern volatile const struct config config;

#define LIES_AT(type, field, offset) _Static_assert(__builtin_offsetof(struct type, field) == offset, "see offsets.h")
LIES_AT(config, arena, CONFIG_ARENA);
LIES_AT(config, mode, CONFIG_MODE);
LIES_AT(config, quick_clocks, CONFIG_QUICK_CLOCKS);
LIES_AT(config, slot_mask, CONFIG_SLOT_MASK);
LIES_AT(config, gate, CONFIG_GATE);
LIES_AT(arena, who, ARENA_WHO);
LIES_AT(arena, hints, ARENA_HINTS);
LIES_AT(arena, counters, ARENA_COUNTERS);
LIES_AT(who, space, WHO_SPACE);
LIES_AT(who, sole, WHO_SOLE);
_Static_assert(sizeof config == CONFIG_SIZE && sizeof(struct who) == WHO_SIZE && COUNTERS == SLOT_COUNTERS &&
                   MODE_FSGSBASE == HAS_FSGSBASE,
               "see offsets.h");

/* `struct saved` is what the gate in the .S file and the thunk before it have pushed. */
#if defined(__x86_64__)
#include "x86_64.h"
#elif defined(__i386__)
#include "i386.h"
#else
#include "aarch64.h"
#endif

static inline struct arena *the_arena(void) { return (struct arena *)(word)config.arena; }

/* A call under way leaves a mark on the stack, which the hook at a fallback site looks for and changes. */
enum { PROGRAMS_CALL, FALLEN_CALL, OUR_CALL };
static inline word mark_at(volatile const word *place, word state) { return (word)place ^ (word)MAGIC ^ state; }
struct own_reading {
    volatile word mark;
    i64 time[2];
};

static inline long call_real(u32 function, word a, word b, word c, word d, word e) {
    return ((long (*)(word, word, word, word, word))((word)&config + config.real[function]))(a, b, c, d, e);
}

/* table.c */
u32 intern(struct arena *arena, u32 function, u32 clock, u32 owner, u32 stack);

/* unwind.c */
u32 unwind(struct arena *arena, const struct saved *saved, u32 pid);

/* log.c */
u64 coarse_time(void);
long logged_call(struct saved *saved, volatile const word *mark, struct record *record);
void publish(struct arena *arena, const struct record *record);

#endif
