/* Translate io_uring's timeouts: that of io_uring_enter itself, and those among the operations that it submits.
 *
 * Such an operation is pointed at a copy in the arena until the syscall returns. Owns each task's list of those. */
#ifndef WARP_RINGS_H
#define WARP_RINGS_H

#include "tracer/warp/call.h"

void translate_ring_call(struct call *call);

/* Whether the kernel may still hold a timeout operation, which could not follow a change of the clocks. */
bool may_have_ring_timeout(const struct session *session, bool only_for_date);

/* The task's program has ended, perhaps inside io_uring_enter. */
void forget_ring_edits(const struct task *task);

#endif
