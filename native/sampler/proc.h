/* What /proc says of a process. Nothing here stops it or reads its memory. */
#ifndef SAMPLER_PROC_H
#define SAMPLER_PROC_H

#include "common/buffer.h"
#include "protocol/sampler.h"

struct process_status {
    u8 name[NAME_SIZE];
    bool is_kernel_thread;
    bool is_exiting; /* its main thread is, or has exited */
    bool is_dead;    /* a zombie with no thread left */
    u64 cpu_ticks;
};

/* Empty where a process has no vDSO. */
struct range {
    u64 start;
    u64 size;
};

/* Of a process or a thread, even one that /proc hides from us. */
bool task_exists(u32 id);
bool is_our_users(u32 pid);
bool read_status(u32 pid, struct process_status *status);

/* Each appends u32s. */
void list_processes(struct buffer *pids);
void list_threads(u32 pid, struct buffer *tids);

/* Where the vDSO was put at the exec, or 0. That is quick to read. False if we may not, or it is too late. */
bool read_first_vdso_address(u32 pid, u64 *address);

/* Where it is now. That takes long for a process with many mappings. */
bool read_vdso_range(u32 pid, struct range *range);

#endif
