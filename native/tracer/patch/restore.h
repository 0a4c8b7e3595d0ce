/* Take the patches out of a vDSO. The hook's mappings stay: a thread may still be in it, and the next trace uses them
 * again. */
#ifndef PATCH_RESTORE_H
#define PATCH_RESTORE_H

#include "protocol/config.h"

/* Where a hook lies in an address space. */
struct placement {
    word vdso;
    word vdso_size;
    word code; /* 0 unless it is hooked */
};

/* Undo in `image`, a copy of the vDSO, the patches that the hook lists. False if no hook of ours lies there. */
bool undo_in_copy(int tid, const struct placement *placement, u8 *image);

/* The same in the process, whose threads must all be stopped. */
bool restore_vdso(int tid, const struct placement *placement);

#endif
