/* The questions about a process that only the sampler asks of /proc. common/proc.h reads the files. */
#ifndef SAMPLER_PROC_H
#define SAMPLER_PROC_H

#include "common/buffer.h"
#include "common/proc.h"

/* A range of addresses. A process that has no vDSO has an empty range for it. */
struct range {
    u64 start;
    u64 size;
};

/* True if there is a process or a thread with this id, even if /proc hides it from us. */
bool task_exists(u32 id);

/* True if the process belongs to the user who runs the sampler. */
bool is_our_users(u32 pid);

/* Reads where the kernel put the vDSO at the exec, which is 0 if there is no vDSO. This is quick. Returns false if we
 * may not read the address, or if the process has ended. */
bool read_first_vdso_address(u32 pid, word *address);

/* Reads where the vDSO is now. This is slow for a process with many mappings. */
bool read_vdso_range(u32 pid, struct range *range);

/* Replaces `title` with the start of the process's command line. Leaves it as it is if there is none to read. */
void read_title(u32 pid, struct buffer *title);

#endif
