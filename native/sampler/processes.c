#include "sampler/processes.h"

#include <stdlib.h>
#include <string.h>

/* In samples outside the vDSO. Reading a large process's mappings takes about as long as one sample stands for. */
enum { FIRST_LOOK_FOR_MOVE = 32, MOST_BETWEEN_LOOKS = 1024 };

static struct process *add_process(struct processes *processes, u32 pid) {
    struct process *process = allocate_zeroed(1, sizeof *process);
    process->news.serial = ++processes->last_serial;
    process->news.pid = pid;
    process->is_chosen = processes->chooses_all;
    table_add(&processes->living, &process->entry, pid);
    processes->backlog += sizeof *process;
    return process;
}

static void read_from_proc(struct process *process) {
    u32 pid = process->news.pid;
    struct process_status status;
    if (read_status(pid, &status)) {
        memcpy(process->news.name, status.name, NAME_SIZE);
        process->is_kernel_thread = status.is_kernel_thread;
        process->may_have_ended |= status.is_exiting;
        process->cpu_ticks = status.cpu_ticks;
    } else {
        process->may_have_ended = true;
    }
    u64 address = 0;
    if (process->is_kernel_thread || !read_first_vdso_address(pid, &address)) {
        return;
    }
    if (address == 0) {
        note_exec(process);
    } else {
        /* Python knows the image's true size, and drops the spots beyond it. */
        process->vdso = (struct range){address, NOT_IN_VDSO};
        process->vdso_at_exec = address;
        process->knowledge = VDSO_AS_AT_EXEC;
    }
}

struct process *find_or_discover(struct processes *processes, u32 pid) {
    struct process *process = table_find(&processes->living, pid);
    if (process == NULL && pid != 0 && task_exists(pid)) {
        process = add_process(processes, pid);
        read_from_proc(process);
    }
    return process;
}

static bool has_news(const struct process *process) {
    if (!process->is_chosen || process->is_kernel_thread) {
        return false;
    }
    const struct process_news *news = &process->news;
    if (news->samples > 0 || news->unplaced > 0) {
        return true;
    }
    if (news->has_ended) {
        return process->was_sent;
    }
    return news->refusal != 0 || process->is_named;
}

/* Returns how many processes it appended: 1 or 0. */
static u32 append_news(struct process *process, struct buffer *body) {
    bool is_sent = has_news(process);
    if (is_sent) {
        process->news.spot_count = process->spots.size / sizeof(struct spot);
        append(body, &process->news, sizeof process->news);
        append(body, process->spots.bytes, process->spots.size);
        process->was_sent = true;
    }
    process->news.samples = 0;
    process->news.unplaced = 0;
    process->news.has_moved_vdso = false;
    release(&process->spots);
    return is_sent;
}

static void retire(struct processes *processes, struct process *process) {
    process->news.has_ended = true;
    processes->ended_count += append_news(process, &processes->ended);
    table_remove(&processes->living, &process->entry);
    free(process);
}

void note_fork(struct processes *processes, u32 parent_pid, u32 pid) {
    struct process *earlier = table_find(&processes->living, pid);
    if (earlier != NULL) {
        retire(processes, earlier);
    }
    const struct process *parent = find_or_discover(processes, parent_pid);
    struct process *child = add_process(processes, pid);
    if (parent == NULL) {
        read_from_proc(child);
        return;
    }
    memcpy(child->news.name, parent->news.name, NAME_SIZE);
    child->vdso = parent->vdso;
    child->vdso_at_exec = parent->vdso_at_exec;
    child->knowledge = parent->knowledge;
    child->is_chosen = parent->is_chosen;
    child->is_kernel_thread = parent->is_kernel_thread;
    child->may_be_stale = parent->may_be_stale;
}

void note_exec(struct process *process) {
    process->vdso = (struct range){0};
    process->vdso_at_exec = 0;
    process->knowledge = VDSO_KNOWN;
    process->is_kernel_thread = false;
}

void note_mapping(struct process *process, struct range range, bool is_vdso) {
    struct range old = process->vdso;
    if (is_vdso) {
        process->vdso = range;
        process->vdso_at_exec = range.start;
        process->knowledge = VDSO_KNOWN;
    } else if (range.start <= old.start && old.start < range.start + range.size) {
        process->vdso = (struct range){0};
    }
}

void doubt_every_process(struct processes *processes) {
    const struct table *living = &processes->living;
    for (struct process *each = table_next(living, NULL); each != NULL; each = table_next(living, &each->entry)) {
        each->may_have_ended = true;
        each->may_be_stale = true;
    }
}

/* /proc is ahead of the samples: after another exec, its maps say nothing of them. */
static void find_vdso_again(struct process *process) {
    u32 pid = process->news.pid;
    struct range now;
    u64 address = 0;
    if (read_vdso_range(pid, &now) && read_first_vdso_address(pid, &address) && address == process->vdso_at_exec) {
        process->vdso = now;
    }
}

void note_sample_elsewhere(struct process *process) {
    process->samples_elsewhere++;
    u64 count = process->samples_elsewhere;
    bool is_power_of_two = (count & (count - 1)) == 0;
    bool is_due = (count >= FIRST_LOOK_FOR_MOVE && is_power_of_two) || count % MOST_BETWEEN_LOOKS == 0;
    if (!is_due || process->is_kernel_thread) {
        return;
    }
    u64 old_start = process->vdso.start;
    find_vdso_again(process);
    if (process->vdso.start != old_start) {
        process->news.has_moved_vdso = true;
        process->samples_elsewhere = 0;
    }
}

void confirm_vdso(struct process *process) {
    if (process->may_be_stale) {
        process->may_be_stale = false;
        process->knowledge = VDSO_UNKNOWN;
        read_from_proc(process);
    }
    if (process->knowledge != VDSO_AS_AT_EXEC) {
        return;
    }
    process->knowledge = VDSO_KNOWN;
    find_vdso_again(process);
}

static bool has_ended(u32 pid) {
    struct process_status status;
    return !task_exists(pid) || (read_status(pid, &status) && status.is_dead);
}

void mark_ended_processes(struct processes *processes) {
    const struct table *living = &processes->living;
    for (struct process *each = table_next(living, NULL); each != NULL; each = table_next(living, &each->entry)) {
        /* No record tells of the end of one that we could not attach to. */
        if (each->may_have_ended || each->news.refusal != 0) {
            each->news.has_ended = has_ended(each->news.pid);
        }
    }
}

void take_news(struct processes *processes, struct batch *batch, struct buffer *body) {
    struct process *next = table_next(&processes->living, NULL);
    while (next != NULL) {
        struct process *process = next;
        next = table_next(&processes->living, &process->entry);
        if (process->news.has_ended) {
            retire(processes, process);
        } else {
            batch->process_count += append_news(process, body);
            batch->chosen_left += process->is_chosen && process->news.refusal == 0;
        }
    }
    append(body, processes->ended.bytes, processes->ended.size);
    batch->process_count += processes->ended_count;
    release(&processes->ended);
    processes->ended_count = 0;
    processes->backlog = 0;
}
