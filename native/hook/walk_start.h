/* Where a walk from inside the hook starts: at the call's own return address. */
#ifndef HOOK_WALK_START_H
#define HOOK_WALK_START_H

#include "hook/identity.h"
#include "protocol/walk.h"

ALWAYS_INLINE void start_at_call(struct walk *walk, const struct hook_frame *frame, const struct slot *slot) {
    walk->arena = the_arena();
    walk->space = own_space();
    walk->tid = slot->tid;
    if (walk->tid == 0) {
        walk->tid = slot->pid;
    }
    walk->address = strip_signature(return_address_of(frame));
    walk->link = 0;
    walk->bases[BASE_STACK_POINTER] = caller_stack_of(frame);
    walk->bases[BASE_FRAME_POINTER] = frame_pointer_of(frame);
    walk->bases[BASE_CFA] = 0;
    walk->flags_seen = 0;
    walk->is_cut_short = false;
    walk->will_return = true;
}

#endif
