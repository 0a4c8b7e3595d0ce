/* Numbers the executables, for counts by program. The main thread owns the list. */
#ifndef COLLECT_EXECUTABLES_H
#define COLLECT_EXECUTABLES_H

#include "tracer/base/context.h"

struct executables {
    char **paths; /* that of number 1 comes first */
    u32 count;
};

/* Returns the number of the file that the task runs, and tells Python its path the first time.
 * Returns 0 if the path cannot be read. */
u32 number_executable(struct executables *known, struct context *context, int tid);

#endif
