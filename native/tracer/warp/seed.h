/* With --seed: give every thread a stream of bytes in the place of the kernel's random ones. A stream follows from the
 * seed and the thread's place in the tree, and is no secret. Owns each task's stream. */
#ifndef WARP_SEED_H
#define WARP_SEED_H

#include "tracer/warp/call.h"

void seed_new_program(struct session *session, const struct task *task);
void seed_child(const struct task *parent, const struct task *child);

/* False if there is no seed, or the call does not ask for random bytes. */
bool answer_from_seed(const struct call *call);

#endif
