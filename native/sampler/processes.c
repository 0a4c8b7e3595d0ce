#include "sampler/processes.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

/* Both count the samples that fall outside the vDSO. Reading the mappings of a large process takes about as much CPU
 * time as one sample represents. */
enum { FIRST_LOOK_FOR_MOVE = 32, MOST_BETWEEN_LOOKS = 1024 };

_Static_assert((int)NAME_SIZE == (int)TASK_NAME_ROOM, "names are copied whole from struct task_stat");

static struct process *add_process(struct processes *processes, u32 pid) {
    struct process *process = allocate(sizeof *process);
    process->update.serial = ++processes->last_serial;
    process->update.pid = pid;
    process->is_chosen = processes->chooses_all;
    id_table_add(&processes->living, &process->entry, pid);
    processes->backlog += sizeof *process;
    return process;
}

static void read_from_proc(struct process *process) {
    u32 pid = process->update.pid;
    struct task_stat stat;
    if (read_task_stat((int)pid, &stat)) {
        memcpy(process->update.name, stat.name, NAME_SIZE);
        process->is_kernel_thread = stat.is_kernel_thread;
        process->may_have_ended |= stat.is_exiting;
        process->cpu_ticks = stat.cpu_ticks;
    } else {
        process->may_have_ended = true;
    }
    word address = 0;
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
    struct process *process = id_table_find(&processes->living, pid);
    if (process == NULL && pid != 0 && task_exists(pid)) {
        process = add_process(processes, pid);
        read_from_proc(process);
    }
    return process;
}

static bool needs_update(const struct process *process) {
    if (!process->is_chosen || process->is_kernel_thread) {
        return false;
    }
    const struct process_update *update = &process->update;
    if (update->samples > 0 || update->unplaced > 0) {
        return true;
    }
    if (update->has_ended) {
        return process->was_sent;
    }
    return update->refusal != 0 || process->is_named;
}

void read_titles(struct processes *processes) {
    const struct id_table *living = &processes->living;
    for (struct process *each = id_table_first(living); each != NULL; each = id_table_next(&each->entry)) {
        /* In a storm of forks most processes have ended by now, and it would be costly to try them all. */
        bool is_brief = each->may_have_ended && !each->was_sent;
        if (!each->has_fresh_title && !is_brief && needs_update(each)) {
            read_title(each->update.pid, &each->title);
            each->has_fresh_title = true;
            processes->backlog += each->title.size;
        }
    }
}

/* Returns how many processes it appended: 1 or 0. */
static u32 append_update(struct process *process, struct buffer *body) {
    bool is_sent = needs_update(process);
    if (is_sent) {
        process->update.spot_count = process->spots.size / sizeof(struct spot);
        process->update.title_size = process->title.size;
        buffer_append(body, &process->update, sizeof process->update);
        buffer_append(body, process->title.bytes, process->title.size);
        buffer_append(body, process->spots.bytes, process->spots.size);
        process->was_sent = true;
    }
    process->update.samples = 0;
    process->update.unplaced = 0;
    process->update.has_moved_vdso = false;
    process->has_fresh_title = false;
    buffer_free(&process->spots);
    return is_sent;
}

static void retire(struct processes *processes, struct process *process) {
    process->update.has_ended = true;
    processes->ended_count += append_update(process, &processes->ended);
    id_table_remove(&processes->living, &process->entry);
    buffer_free(&process->title);
    free(process);
}

void note_fork(struct processes *processes, u32 parent_pid, u32 pid) {
    struct process *earlier = id_table_find(&processes->living, pid);
    if (earlier != NULL) {
        retire(processes, earlier);
    }
    const struct process *parent = find_or_discover(processes, parent_pid);
    struct process *child = add_process(processes, pid);
    if (parent == NULL) {
        read_from_proc(child);
        return;
    }
    memcpy(child->update.name, parent->update.name, NAME_SIZE);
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
    process->has_fresh_title = false;
    buffer_free(&process->title);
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
    const struct id_table *living = &processes->living;
    for (struct process *each = id_table_first(living); each != NULL; each = id_table_next(&each->entry)) {
        each->may_have_ended = true;
        each->may_be_stale = true;
    }
}

/* /proc is newer than the samples. If the process has exec'd again since, its mappings do not describe those samples.
 */
static void find_vdso_again(struct process *process) {
    u32 pid = process->update.pid;
    struct range now;
    word address = 0;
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
        process->update.has_moved_vdso = true;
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

/* A main thread that has exited stays a zombie while the other threads run, and then the process has not ended. */
static bool has_process_ended(u32 pid) {
    struct task_stat stat;
    bool is_zombie_alone = read_task_stat((int)pid, &stat) && stat.is_zombie && stat.threads == 1;
    return is_zombie_alone || !task_exists(pid);
}

void mark_ended_processes(struct processes *processes) {
    const struct id_table *living = &processes->living;
    for (struct process *each = id_table_first(living); each != NULL; each = id_table_next(&each->entry)) {
        /* The kernel writes no exit record for a process that we could not attach to. */
        if (each->may_have_ended || each->update.refusal != 0) {
            each->update.has_ended = has_process_ended(each->update.pid);
        }
    }
}

void take_updates(struct processes *processes, struct batch *batch, struct buffer *body) {
    struct process *next = id_table_first(&processes->living);
    while (next != NULL) {
        struct process *process = next;
        next = id_table_next(&process->entry);
        if (process->update.has_ended) {
            retire(processes, process);
        } else {
            batch->process_count += append_update(process, body);
            batch->chosen_left += process->is_chosen && process->update.refusal == 0;
        }
    }
    buffer_append(body, processes->ended.bytes, processes->ended.size);
    batch->process_count += processes->ended_count;
    buffer_free(&processes->ended);
    processes->ended_count = 0;
    processes->backlog = 0;
}
