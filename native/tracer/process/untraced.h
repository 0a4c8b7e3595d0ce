/* Tasks that use an address space of ours without being traced, so that we can neither stop them nor see where they
 * are. */
#ifndef PROCESS_UNTRACED_H
#define PROCESS_UNTRACED_H

#include "tracer/process/task.h"

/* A parent or a child that has the task's memory, as during a vfork. False too where the kernel does not tell. */
bool has_untraced_sharer(const struct id_table *tasks, const struct task *task);

/* A new task is traced from its birth, a moment before we hear of it. */
bool is_traced_by_us(const struct id_table *tasks, int tid);

/* One that was cloned with CLONE_UNTRACED. */
bool has_untraced_thread(const struct id_table *tasks, int pid);

#endif
