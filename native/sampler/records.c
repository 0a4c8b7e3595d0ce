#include "sampler/records.h"

#include <stdint.h>
#include <string.h>

#include "sampler/spot.h"

/* The layouts of perf_event_open(2), which has no structs for them. */

struct task_record {
    struct perf_event_header header;
    u32 pid;
    u32 parent_pid;
    u32 tid;
    u32 parent_tid;
};

struct name_record {
    struct perf_event_header header;
    u32 pid;
    u32 tid;
    char name[];
};

struct mapping_record {
    struct perf_event_header header;
    u32 pid;
    u32 tid;
    struct range range;
    u64 file_offset;
    char name[];
};

struct loss_record {
    struct perf_event_header header;
    u64 event_id;
    u64 count;
};

#define PID_OUTSIDE 0U        /* of a task in another pid namespace */
#define PID_REAPED UINT32_MAX /* of a task that has been reaped, but still runs its last instructions */

static void on_sample(struct sampler *sampler, u32 ring, const struct sample_record *sample) {
    const struct record_origin *origin = &sample->origin;
    if (!sampler->is_counting || origin->pid == PID_REAPED) {
        return;
    }
    if (origin->pid == PID_OUTSIDE) {
        sampler->batch.outside += sample->register_abi != PERF_SAMPLE_REGS_ABI_NONE;
        return;
    }
    if (!sampler->access.sees_machine && is_duplicate_sample(&sampler->threads, ring, origin)) {
        return;
    }
    struct process *process = find_or_discover(&sampler->processes, origin->pid);
    if (process == NULL || !process->is_chosen || process->update.refusal != 0) {
        return;
    }
    confirm_vdso(process);
    if (process->knowledge == VDSO_UNKNOWN) {
        process->update.unplaced++;
        return;
    }
    process->update.samples++;
    struct spot spot;
    if (find_spot(sample, process->vdso, &spot)) {
        buffer_append(&process->spots, &spot, sizeof spot);
        sampler->processes.backlog += sizeof spot;
    } else {
        note_sample_elsewhere(process);
    }
}

static void on_fork(struct sampler *sampler, const struct task_record *task) {
    if (task->pid == PID_OUTSIDE) {
        return;
    }
    if (task->pid == task->tid) {
        note_fork(&sampler->processes, task->parent_pid, task->pid);
    }
    if (!sampler->access.sees_machine) {
        note_new_thread(&sampler->threads, task->parent_tid, task->tid);
    }
}

static void on_exit_of(struct sampler *sampler, const struct task_record *task) {
    struct process *process = id_table_find(&sampler->processes.living, task->pid);
    if (process != NULL && task->pid == task->tid) {
        process->may_have_ended = true;
        /* The kernel also writes this when it takes our events from a process that execs a setuid program. */
        process->is_settled = false;
    }
    if (sampler->is_counting && is_without_samples(&sampler->threads, task->tid)) {
        sampler->batch.brief_threads++;
    }
    forget_thread(&sampler->threads, task->tid);
}

static void on_name(struct sampler *sampler, const struct name_record *record) {
    struct process *process = id_table_find(&sampler->processes.living, record->pid);
    if (process == NULL || record->pid != record->tid) {
        return;
    }
    memset(process->update.name, 0, NAME_SIZE);
    memcpy(process->update.name, record->name, strnlen(record->name, NAME_SIZE - 1));
    if (record->header.misc & PERF_RECORD_MISC_COMM_EXEC) {
        note_exec(process);
    }
}

static void on_mapping(struct sampler *sampler, const struct mapping_record *record) {
    struct process *process = id_table_find(&sampler->processes.living, record->pid);
    if (process != NULL) {
        note_mapping(process, record->range, strcmp(record->name, "[vdso]") == 0);
    }
}

static void on_loss(struct sampler *sampler, const struct loss_record *record) {
    if (sampler->is_counting) {
        sampler->batch.lost += record->count;
    }
    /* The lost records may have included forks, execs and exits. */
    doubt_every_process(&sampler->processes);
    sampler->has_just_lost = true;
}

static void on_record(void *context, u32 ring, const struct perf_event_header *record) {
    struct sampler *sampler = context;
    switch (record->type) {
    case PERF_RECORD_SAMPLE:
        on_sample(sampler, ring, (const void *)record);
        break;
    case PERF_RECORD_FORK:
        on_fork(sampler, (const void *)record);
        break;
    case PERF_RECORD_EXIT:
        on_exit_of(sampler, (const void *)record);
        break;
    case PERF_RECORD_COMM:
        on_name(sampler, (const void *)record);
        break;
    case PERF_RECORD_MMAP:
        on_mapping(sampler, (const void *)record);
        break;
    case PERF_RECORD_LOST:
        on_loss(sampler, (const void *)record);
        break;
    case PERF_RECORD_THROTTLE:
        sampler->batch.throttled += sampler->is_counting;
        break;
    default:
        break;
    }
}

void read_records(struct sampler *sampler) {
    read_rings(&sampler->rings, on_record, sampler);
    if (sampler->has_just_lost) {
        sampler->has_just_lost = false;
        forget_vanished_threads(&sampler->threads);
    }
}
