/* Tell whether a process has the same seccomp filters as another one, when the filters themselves cannot be read.
 * Owns nothing, and remembers nothing. */
#ifndef PATCH_KINSHIP_H
#define PATCH_KINSHIP_H

#include "protocol/types.h"

/* The number of a thread's filters; -1 if the kernel does not say. */
long filter_count(int tid);

/* `ours` and `theirs` are threads that have `count` filters each, and `ours` is in the tracer's container. Equal counts
 * alone prove nothing, so this looks at where each of the two got its filters. */
bool have_same_filters(int ours, int theirs, long count);

#endif
