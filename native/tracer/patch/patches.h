/* Write a hook's changes into a vDSO, and take them out. `code` is a copy of the hook's whole mapping, which lists
 * them. The patches are the jumps into the thunks. What someone else has written over a change since is left as it is.
 */
#ifndef PATCH_PATCHES_H
#define PATCH_PATCHES_H

#include "protocol/config.h"

/* A vDSO in a process whose threads are all stopped. */
struct live_vdso {
    int tid;
    word start;
};

/* The rest may be used only on code that passes this, as it may come from a traced process. */
bool lists_sound_patches(const u8 *code, size_t vdso_size);

/* In a copy of the vDSO. Returns whether this hook's thunks were there. */
bool undo_in_image(const u8 *code, u8 *image);

bool are_all_in_place(const u8 *code, const u8 *image);

/* Each step leaves the process sound, so it does no harm if the tracer is killed between two. */
bool write_thunks(const u8 *code, struct live_vdso vdso);
bool write_patches(const u8 *code, struct live_vdso vdso);
bool remove_patches(const u8 *code, struct live_vdso vdso);

/* Only after the patches, and once no thread can come to a thunk again. */
bool remove_thunks(const u8 *code, struct live_vdso vdso);

#endif
