/* What a task's time namespace adds to the tracer's own CLOCK_MONOTONIC. */
#ifndef TARGET_TIME_NAMESPACE_H
#define TARGET_TIME_NAMESPACE_H

#include "protocol/types.h"

/* False if that cannot be found out; `offset` then stays as it is. */
bool find_clock_offset(int tid, i64 *offset);

#endif
