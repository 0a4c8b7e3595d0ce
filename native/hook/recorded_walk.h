/* A walk to the caller that notes all that it reads. It never waits, and gives up at whatever a shortcut cannot hold.
 */
#ifndef HOOK_RECORDED_WALK_H
#define HOOK_RECORDED_WALK_H

#include "hook/settings.h"

enum outcome {
    RECORDING_IS_WHOLE,
    RECORDING_IS_TOO_EARLY, /* a rule, or a part of the stack, is not known yet */
    RECORDING_IS_HOPELESS,
};

/* Unless it is whole, find_caller() must walk. */
enum outcome record_walk(const struct hook_frame *frame, u32 slot, struct shortcut *shortcut);

static inline u32 count_checks(const struct check *list, u32 room) {
    u32 count = 0;
    while (count < room && list[count].place != 0) {
        count++;
    }
    return count;
}

#endif
