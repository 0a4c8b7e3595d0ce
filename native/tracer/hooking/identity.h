/* Write into the slots how the hook can tell threads apart: by the thread pointer, or else by the stack.
 * hook/identity.h is the other side. Each function does nothing in an address space that is not hooked. */
#ifndef HOOKING_IDENTITY_H
#define HOOKING_IDENTITY_H

#include "tracer/process/task.h"

/* After an exec. */
void identify_first_thread(struct task *task);

/* Only for a child whose address space is hooked. */
void identify_child(struct task *parent, struct task *child, u64 clone_flags);

/* Its child has been using its thread pointer and its stack. */
void identify_after_vfork(struct task *parent);

/* The task is leaving its address space. */
void forget_identity(struct task *task);

/* For all the threads of an address space that has just been hooked by an attach. */
void identify_running_threads(const struct id_table *tasks, struct space *space);

/* Two processes now use one address space's slot, so the hook must not claim to know who is calling. */
void blur_space(struct space *space);

#endif
