/* Where a hook lies in an address space, which the program can change by moving its vDSO. */
#ifndef PATCH_PLACEMENT_H
#define PATCH_PLACEMENT_H

#include "tracer/patch/plans.h"

struct placement {
    const struct plan *plan;
    word vdso;
    word vdso_size;
    word code;
    struct hook_settings settings;
    bool may_have_stale_marks; /* a handler has run on top of a call whose mark we could not clear, and may have jumped
                                */
};

enum hook_state { HOOK_IS_IN_PLACE, HOOK_IS_OVERWRITTEN, HOOK_HAS_NO_VDSO };

/* Find the vDSO again if it has moved. False if it has gone, or cannot be read. The task must be stopped. */
bool follow_vdso(int tid, struct placement *placement);

bool has_thunks_in_place(int tid, const struct placement *placement);

/* Follows it too. The task may be running. */
enum hook_state check_hook(int tid, struct placement *placement);

/* As they are in `placement`. False if the process is not dumpable. */
bool write_hook_settings(int tid, const struct placement *placement);

/* Never 0, and never with the bits of MARK_STATES. */
u32 new_nonce(void);

static inline const struct hook_layout *layout_of(const struct placement *placement) {
    return &config_of(placement->plan->code)->layout;
}

/* Where a function goes on, past its call of the trampoline. */
static inline word address_of_real(const struct placement *placement, u32 function) {
    return placement->vdso + layout_of(placement)->real[function];
}

static inline bool is_in_vdso(const struct placement *placement, word address) {
    return address - placement->vdso < placement->vdso_size;
}

#endif
