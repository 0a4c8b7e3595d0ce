#include "tracer/patch/restore.h"

#include <stdlib.h>
#include <string.h>

#include "tracer/base/memory.h"
#include "tracer/target/remote.h"

struct patch_list {
    u32 count;
    struct patch patches[MOST_PATCHES];
};

/* From the process, as the hook may be that of a tracer that was killed. */
static bool read_patches(int tid, word code, struct patch_list *list) {
    struct config config;
    if (!peek(tid, code, &config, sizeof config) || config.layout.magic != MAGIC ||
        config.layout.patch_count > MOST_PATCHES) {
        return false;
    }
    list->count = config.layout.patch_count;
    return peek(tid, code + config.layout.patches, list->patches, list->count * sizeof(struct patch));
}

/* What someone else has written over a patch since is left as it is. */
static bool is_in_place(const struct patch *patch, const u8 *image, size_t size) {
    return patch->size <= PATCH_ROOM && patch->offset <= size - patch->size &&
           memcmp(image + patch->offset, patch->after, patch->size) == 0;
}

bool undo_in_copy(int tid, const struct placement *placement, u8 *image) {
    struct patch_list list;
    if (!read_patches(tid, placement->code, &list)) {
        return false;
    }
    for (const struct patch *patch = list.patches; patch < list.patches + list.count; patch++) {
        if (is_in_place(patch, image, placement->vdso_size)) {
            memcpy(image + patch->offset, patch->before, patch->size);
        }
    }
    return true;
}

bool restore_vdso(int tid, const struct placement *placement) {
    struct patch_list list = {0};
    u8 *image = allocate(placement->vdso_size);
    bool is_restored =
        peek(tid, placement->vdso, image, placement->vdso_size) && read_patches(tid, placement->code, &list);
    for (const struct patch *patch = list.patches; patch < list.patches + list.count; patch++) {
        if (is_in_place(patch, image, placement->vdso_size)) {
            is_restored &= poke(tid, placement->vdso + patch->offset, patch->before, patch->size);
        }
    }
    free(image);
    return is_restored;
}
