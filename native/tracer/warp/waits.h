/* Translate the timeout of a syscall that waits.
 *
 * A wait has a deadline in warped time. If a stop interrupts it, the kernel is told to repeat the program's own
 * syscall, which is then translated afresh, to the same deadline. Owns each task's wait. */
#ifndef WARP_WAITS_H
#define WARP_WAITS_H

#include "tracer/warp/call.h"

/* The bits of a futex's operation that name it. */
enum { FUTEX_OPERATION_BITS = 0x7f };

void translate_wait(struct call *call);

/* How a timeout is to be understood. */
struct timeout_kind {
    bool is_deadline;
    i32 clock;
};

/* For a wait whose timeout is not among its arguments. Sets `true_timeout` to what the kernel is to be given.
 * If it returns true, end_wait() must run at the syscall's exit. Otherwise the wait is to be left as it is. */
bool begin_wait(struct call *call, struct timeout_kind kind, word address, i64 *true_timeout);
i64 end_wait(struct call *call, i64 result);

/* Whether the task is in a translated wait, and if so until when. */
bool find_deadline_of_wait(const struct task *task, struct deadline *deadline);

/* A signal is about to be delivered. If a handler runs, any wait that it has interrupted is over. */
void forget_wait_if_handled(struct session *session, struct task *task);

#endif
