/* Processes that have one address space without being threads of each other, as during a vfork. */
#ifndef TARGET_KIN_H
#define TARGET_KIN_H

#include "protocol/types.h"

/* Whether the parent of `pid`, or a child of its first threads, has the memory of its thread `tid`, and is not one for
 * which `is_expected` holds. False too where the kernel does not tell. */
bool shares_memory_with_kin(int pid, int tid, bool (*is_expected)(const void *argument, int pid), const void *argument);

#endif
