/* Keep signal handlers off the hook's stacks, in a thread that cannot be taken out of the hook. A handler expects to
 * run on its thread's own stack: it may jump out, switch contexts, or need more room than the hook's stacks have.
 *
 * This uses only the thread's registers, so it works even if its memory cannot be read. */
#ifndef HOOKING_POSTPONE_H
#define HOOKING_POSTPONE_H

#include "tracer/process/task.h"

bool is_on_hook_stack(const struct task *task, const struct registers *registers);

/* Put the signal for which the task has stopped back on its queue, and let the task run until it has left that stack.
 * The main loop then meets the task's next stop, and after that the signal again. */
void postpone_signal(struct task *task);

#endif
