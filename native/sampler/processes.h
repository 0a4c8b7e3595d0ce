/* The processes that we know: their names, where their vDSOs are, and their samples since the last batch. */
#ifndef SAMPLER_PROCESSES_H
#define SAMPLER_PROCESSES_H

#include "common/buffer.h"
#include "common/id_table.h"
#include "protocol/sampler.h"
#include "sampler/proc.h"

enum vdso_knowledge {
    VDSO_UNKNOWN,
    VDSO_AS_AT_EXEC, /* from the auxiliary vector. The process may have moved it since */
    VDSO_KNOWN,
};

struct process {
    struct id_entry entry;
    struct process_update update; /* its counts start again with each batch */
    struct buffer spots;
    struct range vdso;
    enum vdso_knowledge knowledge;
    u64 vdso_at_exec;      /* its address, by which we tell whether /proc still describes the same program */
    u64 samples_elsewhere; /* outside the vDSO, since the process was found or the vDSO moved */
    u64 cpu_ticks;         /* when we first saw it */
    bool is_chosen;        /* its samples count */
    bool is_named;         /* asked for by its pid, so it is worth a row even while it sleeps */
    bool is_kernel_thread; /* until it execs, as a helper of the kernel's does */
    bool may_have_ended;   /* its main thread has, or records were lost */
    bool may_be_stale;     /* records were lost, so its name and vDSO must be read again */
    bool was_sent;         /* so Python must hear of its end */
    bool is_settled;       /* where events are per thread: none of its threads is left to attach to */
};

struct processes {
    struct id_table living;
    struct buffer ended; /* their updates and spots, as the next batch will have them */
    u32 ended_count;
    u64 last_serial;
    size_t backlog; /* roughly, the bytes taken up since the last batch */
    bool chooses_all;
};

/* One that we saw no fork of, as /proc describes it. NULL if it is gone. */
struct process *find_or_discover(struct processes *processes, u32 pid);

void note_fork(struct processes *processes, u32 parent_pid, u32 pid);
void note_exec(struct process *process);
void note_mapping(struct process *process, struct range range, bool is_vdso);
void doubt_every_process(struct processes *processes);

/* Call it before a sample is held against the process's vDSO. */
void confirm_vdso(struct process *process);

/* The kernel writes no record when a process moves its vDSO. So we look for it again, less and less often, while
 * samples fall outside it. */
void note_sample_elsewhere(struct process *process);

/* Those marked may still have samples in the rings. */
void mark_ended_processes(struct processes *processes);

/* Appends what follows a batch's header, and forgets the processes marked as ended. */
void take_updates(struct processes *processes, struct batch *batch, struct buffer *body);

#endif
