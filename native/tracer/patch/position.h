/* Where a stopped thread is in the hook, and the registers with which it could be in the vDSO's own code instead.
 * Finding that out changes nothing. */
#ifndef PATCH_POSITION_H
#define PATCH_POSITION_H

#include "protocol/frame.h"
#include "tracer/patch/placement.h"
#include "tracer/target/registers.h"

enum whereabouts {
    WHEREABOUTS_OUTSIDE,
    WHEREABOUTS_INSIDE,
    WHEREABOUTS_UNCLEAR, /* inside, but it cannot be taken out */
};

/* A call's trampoline, and within it a fallback's. */
enum { MOST_NESTED_TRAMPOLINES = 2 };

struct addresses {
    u32 count;
    word list[MOST_NESTED_TRAMPOLINES];
};

/* All but the first two and the last two hold only for WHEREABOUTS_INSIDE. */
struct position {
    enum whereabouts whereabouts;
    struct registers stopped;
    struct registers registers;    /* at the exit's place to resume */
    const struct exit *exit;       /* of the outermost thunk */
    struct call_progress progress; /* under that thunk; all zeros before its trampoline */
    bool is_calling;               /* its hook has called the vDSO for the program, and that has not returned */
    bool has_frame;                /* its hook is still at work */
    struct hook_frame frame;
    struct addresses anchors;
    struct addresses claimed_frames;
};

void find_position(int tid, struct placement *placement, struct position *position);

/* Give the thread these registers, and then release its frames and wipe its anchors. */
void leave_hook(int tid, const struct position *position, struct registers registers);

/* The same for a thread that is ending, and needs no registers. */
void abandon_hook(int tid, const struct position *position);

/* For a thread that stays inside while a signal handler runs, which may never return. No later call must take its marks
 * for its own. */
void void_marks(int tid, const struct placement *placement, const struct position *position);

#endif
