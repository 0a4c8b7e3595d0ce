/* Read a stopped thread's seccomp filters, and run them. Only root, outside any filter, may read them. Owns nothing. */
#ifndef TARGET_FILTERS_H
#define TARGET_FILTERS_H

#include <linux/seccomp.h>

#include "protocol/types.h"

/* True only if the filters could be read, and one of them keeps that syscall from running. */
bool is_seen_to_forbid(int tid, const struct seccomp_data *syscall);

#endif
