#include "tracer/patch/patches.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "tracer/target/remote.h"

struct change {
    u32 offset;
    u32 size;
    const u8 *before;
    const u8 *after;
};

static const struct hook_layout *layout_in(const u8 *code) {
    return &((const struct config *)code)->layout;
}

static struct change patch_in(const u8 *code, u32 index) {
    const struct patch *patch = (const struct patch *)(code + layout_in(code)->patches) + index;
    return (struct change){patch->offset, patch->size, patch->before, patch->after};
}

static struct change thunks_in(const u8 *code) {
    const struct hook_layout *layout = layout_in(code);
    return (struct change){layout->thunks, layout->thunks_size, code + layout->thunks_before,
                           code + layout->thunks_after};
}

static bool fits(u64 offset, u64 size, u64 room) {
    return offset + size <= room;
}

bool lists_sound_patches(const u8 *code, size_t vdso_size) {
    const struct hook_layout *layout = layout_in(code);
    if (layout->magic != MAGIC || layout->patches % sizeof(u32) != 0 ||
        !fits(layout->patches, layout->patch_count * sizeof(struct patch), CODE_MAPPING_SIZE)) {
        return false;
    }
    for (u32 i = 0; i < layout->patch_count; i++) {
        struct change patch = patch_in(code, i);
        if (patch.size > PATCH_ROOM || !fits(patch.offset, patch.size, vdso_size)) {
            return false;
        }
    }
    return fits(layout->thunks, layout->thunks_size, vdso_size) &&
           fits(layout->thunks_before, layout->thunks_size, CODE_MAPPING_SIZE) &&
           fits(layout->thunks_after, layout->thunks_size, CODE_MAPPING_SIZE);
}

static bool is_in_image(struct change change, const u8 *image) {
    return memcmp(image + change.offset, change.after, change.size) == 0;
}

static bool undo_one_in_image(struct change change, u8 *image) {
    if (!is_in_image(change, image)) {
        return false;
    }
    memcpy(image + change.offset, change.before, change.size);
    return true;
}

bool undo_in_image(const u8 *code, u8 *image) {
    for (u32 i = 0; i < layout_in(code)->patch_count; i++) {
        undo_one_in_image(patch_in(code, i), image);
    }
    struct change thunks = thunks_in(code);
    return thunks.size > 0 && undo_one_in_image(thunks, image);
}

bool are_all_in_place(const u8 *code, const u8 *image) {
    for (u32 i = 0; i < layout_in(code)->patch_count; i++) {
        if (!is_in_image(patch_in(code, i), image)) {
            return false;
        }
    }
    return is_in_image(thunks_in(code), image);
}

static bool apply(struct change change, struct live_vdso vdso) {
    return poke(vdso.tid, vdso.start + change.offset, change.after, change.size);
}

bool write_thunks(const u8 *code, struct live_vdso vdso) {
    return apply(thunks_in(code), vdso);
}

/* Python lists each patch after those that it relies on. */
bool write_patches(const u8 *code, struct live_vdso vdso) {
    bool is_applied = true;
    for (u32 i = 0; is_applied && i < layout_in(code)->patch_count; i++) {
        is_applied = apply(patch_in(code, i), vdso);
    }
    return is_applied;
}

static bool undo(struct change change, struct live_vdso vdso) {
    u8 *present = allocate(change.size);
    bool is_undone = peek(vdso.tid, vdso.start + change.offset, present, change.size);
    if (is_undone && memcmp(present, change.after, change.size) == 0) {
        is_undone = poke(vdso.tid, vdso.start + change.offset, change.before, change.size);
    }
    free(present);
    return is_undone;
}

bool remove_patches(const u8 *code, struct live_vdso vdso) {
    bool is_removed = true;
    for (u32 left = layout_in(code)->patch_count; left > 0; left--) {
        is_removed &= undo(patch_in(code, left - 1), vdso);
    }
    return is_removed;
}

bool remove_thunks(const u8 *code, struct live_vdso vdso) {
    return undo(thunks_in(code), vdso);
}
