#include "hook/unwind.h"

#include "hook/cpython.h"
#include "hook/request.h"
/* After the functions that it needs. */
#include "protocol/callers.h"

ALWAYS_INLINE u32 finish_walk(const struct walk_inside *inside, u32 slot, u32 found) {
    if (RARELY(inside->walk.is_cut_short)) {
        return request_walk(inside, slot, found);
    }
    return found;
}

u32 find_caller(struct hook_frame *frame, u32 slot) {
    struct walk_inside inside;
    begin_walk(&inside, frame, slot);
    u32 caller = walk_to_caller(&inside.walk, STEP_IS_WRAPPER);
    return finish_walk(&inside, slot, caller);
}

u32 find_python_caller(struct hook_frame *frame, u32 slot, const struct step *step) {
    struct walk_inside inside;
    begin_walk(&inside, frame, slot);
    inside.walk.flags_seen = step->flags;
    u32 caller = python_caller(&inside.walk, step->interpreter);
    if (caller == FRAME_NONE && !inside.walk.is_cut_short) {
        caller = step->frame;
    }
    return finish_walk(&inside, slot, caller);
}

u32 take_stack(struct hook_frame *frame, u32 slot) {
    struct walk_inside inside;
    begin_walk(&inside, frame, slot);
    u32 node = walk_whole_stack(&inside.walk);
    return finish_walk(&inside, slot, node);
}
