/* Who is, or will come back to, where a hook is about to be put or has been. All the threads are stopped. */
#ifndef PATCH_OCCUPANTS_H
#define PATCH_OCCUPANTS_H

#include "tracer/patch/plans.h"
#include "tracer/patch/survey.h"

enum { MOST_DETOURS = 32 };

struct thread_list {
    const int *tids;
    size_t count;
};

/* A thread, or a signal's frame, whose program counter is among the bytes that a patch replaces. */
struct detour {
    int tid;
    word saved_at; /* 0 for the thread's registers */
    struct move move;
};

struct detours {
    u32 count;
    struct detour list[MOST_DETOURS];
};

struct occupants {
    bool is_in_thunks; /* or in the stub of an injection */
    bool is_in_leftover[MOST_LEFTOVERS];
    bool has_short_stack; /* one is in the vDSO, and its stack ends within the reach of the hook's search for a frame */
    size_t detour_count;
    struct detour *detours; /* owned */
};

struct occupants find_occupants(struct thread_list threads, const struct survey *survey, const struct plan *plan);
void forget_occupants(struct occupants *occupants);

/* In any earlier hook, or in its thunks. */
bool is_anyone_inside(const struct occupants *occupants);

/* A signal handler will return to an instruction that a patch replaces. A detour would cut its backtraces short. */
bool has_handler_over_patch(const struct occupants *occupants);

/* Send each to the thunk's copy of its instruction. The frames are noted in `taken`; false if it has no room. */
bool take_detours(const struct occupants *occupants, word vdso, struct detours *taken);

/* For those frames that are still there. */
void undo_detours(int tid, word vdso, const struct detours *taken);

#endif
