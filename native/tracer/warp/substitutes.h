/* Some syscalls take whole milliseconds or seconds, and a rate would magnify the rounding. So a finer syscall is made
 * in their place, unless a seccomp filter might refuse that. */
#ifndef WARP_SUBSTITUTES_H
#define WARP_SUBSTITUTES_H

#include "tracer/warp/call.h"

/* Before the command runs. */
void try_substitutes(struct session *session);

/* A process of the tree may be about to add a filter of its own. */
void distrust_substitutes(struct session *session);

bool may_substitute(const struct session *session, enum abi abi, enum known_syscall substitute);

#endif
