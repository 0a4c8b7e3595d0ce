/* Find out what a sleeping thread waits for. */
#ifndef WARP_BLOCKED_H
#define WARP_BLOCKED_H

#include "tracer/warp/peers.h"

/* True only if no answer can come to it from outside the tree. Whatever is not understood counts as outside. */
bool waits_only_for_tree(struct surroundings *surroundings, const struct task *task);

#endif
