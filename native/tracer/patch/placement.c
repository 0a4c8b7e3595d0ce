#include "tracer/patch/placement.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "protocol/arena.h"
#include "tracer/base/clock.h"
#include "tracer/patch/patches.h"
#include "tracer/patch/survey.h"
#include "tracer/target/remote.h"

/* They begin with the address of the trampoline. */
bool has_thunks_in_place(int tid, const struct placement *placement) {
    word trampoline = placement->code + config_of(placement->plan->code)->trampoline.start;
    return (word)peek_integer(tid, placement->vdso + layout_of(placement)->thunks, sizeof(u64)) == trampoline;
}

bool follow_vdso(int tid, struct placement *placement) {
    if (has_thunks_in_place(tid, placement)) {
        return true;
    }
    struct maps maps = read_maps(tid);
    const struct mapping *vdso = find_vdso(tid, &maps);
    /* Without its name it is only what the program has mapped in the vDSO's place. */
    bool is_found =
        vdso != NULL && strcmp(vdso->name, "[vdso]") == 0 && vdso->end - vdso->start == placement->vdso_size;
    if (is_found) {
        placement->vdso = vdso->start;
    }
    free_maps(&maps);
    return is_found;
}

/* A change just before one of our jumps would lead calls round it, so the rest of the code must be as it was too. */
static bool has_only_our_changes(const struct plan *plan, const u8 *code, u8 *image) {
    if (!are_all_in_place(code, image)) {
        return false;
    }
    undo_in_image(code, image);
    return memcmp(image, plan->image.start, config_of(code)->layout.thunks) == 0;
}

static enum hook_state compare_vdso(int tid, const struct placement *placement) {
    u8 *image = allocate(placement->vdso_size);
    u8 *code = relocate_code(placement->plan, placement->code);
    enum hook_state state = HOOK_IS_OVERWRITTEN;
    if (!peek(tid, placement->vdso, image, placement->vdso_size)) {
        state = HOOK_HAS_NO_VDSO;
    } else if (has_only_our_changes(placement->plan, code, image)) {
        state = HOOK_IS_IN_PLACE;
    }
    free(code);
    free(image);
    return state;
}

enum hook_state check_hook(int tid, struct placement *placement) {
    struct placement found = *placement;
    if (!follow_vdso(tid, &found)) {
        return HOOK_HAS_NO_VDSO;
    }
    enum hook_state state = compare_vdso(tid, &found);
    /* A running task may just have exec'd, and then that was the new program's vDSO. */
    if (peek_integer(tid, placement->code + offsetof(struct config, layout.magic), sizeof(u64)) != MAGIC) {
        return HOOK_HAS_NO_VDSO;
    }
    *placement = found;
    return state;
}

bool write_hook_settings(int tid, const struct placement *placement) {
    return poke(tid, placement->code + offsetof(struct config, settings), &placement->settings,
                sizeof placement->settings);
}

u32 new_nonce(void) {
    const u32 high_bit = 1U << 31;
    return ((u32)now() * HASH_FACTOR | high_bit) & ~(u32)MARK_STATES;
}
