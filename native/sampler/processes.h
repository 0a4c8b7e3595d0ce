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
    struct buffer title; /* the latest that we have read from its present program */
    struct range vdso;
    enum vdso_knowledge knowledge;
    u64 vdso_at_exec;      /* its address, by which we tell whether /proc still describes the same program */
    u64 samples_elsewhere; /* outside the vDSO, since the process was found or the vDSO moved */
    u64 cpu_ticks;         /* the CPU time that it had used when we first saw it */
    bool is_chosen;        /* the user has asked for its samples */
    bool is_named;         /* asked for by its pid, so it is worth a row even while it sleeps */
    bool is_kernel_thread; /* until it execs, as the kernel's user-mode helpers do */
    bool may_have_ended;   /* its main thread has exited, or records were lost */
    bool may_be_stale;     /* records were lost, so its name and vDSO must be read again */
    bool was_sent;         /* Python has had an update about it, and so must be told when it ends */
    bool has_fresh_title;  /* we have tried to read it since the last batch */
    bool is_settled;       /* all of its threads have events. Unused if we sample whole CPUs */
};

struct processes {
    struct id_table living;
    struct buffer ended; /* the updates and spots of ended processes, ready for the next batch */
    u32 ended_count;
    u64 last_serial;
    size_t backlog; /* roughly how many bytes we have allocated since the last batch */
    bool chooses_all;
};

/* If we did not see the process's fork, this adds the process as /proc describes it. Returns NULL if it is gone. */
struct process *find_or_discover(struct processes *processes, u32 pid);

void note_fork(struct processes *processes, u32 parent_pid, u32 pid);
void note_exec(struct process *process);
void note_mapping(struct process *process, struct range range, bool is_vdso);
void doubt_every_process(struct processes *processes);

/* Call this before comparing a sample's address with the process's vDSO. */
void confirm_vdso(struct process *process);

/* The kernel writes no record when a process moves its vDSO. So we look for it again, less and less often, while
 * samples fall outside it. */
void note_sample_elsewhere(struct process *process);

/* Reads the title of each process that the next batch will tell of, once for each batch. Call this soon after reading
 * the rings: a title says what the process is doing now, and cannot be read once the process has ended. */
void read_titles(struct processes *processes);

/* A process that this marks may still have samples in the rings, so read the rings before take_updates(). */
void mark_ended_processes(struct processes *processes);

/* Appends the batch's updates and spots to `body`, and forgets the processes that are marked as ended. */
void take_updates(struct processes *processes, struct batch *batch, struct buffer *body);

#endif
