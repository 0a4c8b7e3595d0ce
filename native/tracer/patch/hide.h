/* Hide the vDSO from a new program. */
#ifndef PATCH_HIDE_H
#define PATCH_HIDE_H

#include "protocol/types.h"

/* At an exec, before its first instruction. */
bool hide_vdso(int tid);

#endif
