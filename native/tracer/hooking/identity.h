/* Write into the slots how the hook can tell threads apart: by the thread pointer, or else by the stack.
 * hook/identity.h is the other side. Each function does nothing in an address space that is not hooked. */
#ifndef HOOKING_IDENTITY_H
#define HOOKING_IDENTITY_H

#include "tracer/process/task.h"

/* If the slots are used up, the thread counts in its address space's. */
void give_slot_to_thread(struct task *task);

/* These now mean this thread, and no other. Either may be 0. */
void publish_identity(struct task *task, word thread_pointer, word stack_top);

/* For all the threads of an address space that has just been hooked by an attach. */
void identify_running_threads(const struct task_table *tasks, struct space *space);

/* Two processes now carry one address space's number. */
void blur_space(struct space *space);

#endif
