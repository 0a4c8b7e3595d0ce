/* Generate the seccomp filter that stops a warped program at the syscalls that must be translated, and at few others.
 */
#ifndef WARP_FILTER_H
#define WARP_FILTER_H

#include <linux/filter.h>

#include "protocol/messages.h"

/* What the filter returns beside SECCOMP_RET_TRACE. */
enum { WARP_FILTER_DATA = 0x7770 };

/* This runs in the command's process, just before its exec, so the filter is never freed. */
struct sock_fprog warp_filter(const struct settings *settings);

#endif
