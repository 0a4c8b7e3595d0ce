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

/* A call's frame, and within it a fallback's. */
enum { MOST_NESTED_FRAMES = 2 };

struct live_marks {
    u32 count;
    word addresses[MOST_NESTED_FRAMES];
};

/* All but the first two hold only for WHEREABOUTS_INSIDE. */
struct position {
    enum whereabouts whereabouts;
    struct registers stopped;
    struct registers registers; /* at the exit's place to resume */
    const struct exit *exit;    /* of the outermost thunk */
    bool has_frame;             /* that thunk's gate has got as far as marking it */
    struct hook_frame frame;
    struct live_marks marks;
};

void find_position(int tid, struct placement *placement, struct position *position);

/* Give the thread these registers, and clear away the marks of the frames that it leaves. */
void leave_hook(int tid, const struct position *position, struct registers registers);

/* For a thread that stays inside while a signal handler runs, which may never return. Nothing takes such a frame for a
 * caller's any more, but a later attach sees that the hook is in use. */
void bury_marks(int tid, const struct position *position);

void clear_marks(int tid, const struct position *position);

#endif
