#include "sampler/threads.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/memory.h"

struct thread {
    struct id_entry entry;
    bool is_covered; /* it has an event on every CPU */
    bool has_samples;
    u64 attached_in_round; /* or 0 */
    u64 event_ids[];       /* for each ring, the event whose samples count; 0 until the first sample */
};

static struct thread *find_or_add(struct threads *threads, u32 tid) {
    struct thread *thread = id_table_find(&threads->known, tid);
    if (thread == NULL) {
        thread = allocate(sizeof *thread + threads->rings->count * sizeof(u64));
        id_table_add(&threads->known, &thread->entry, tid);
    }
    return thread;
}

static bool is_covered(const struct threads *threads, u32 tid) {
    const struct thread *thread = id_table_find(&threads->known, tid);
    return thread != NULL && thread->is_covered;
}

void note_new_thread(struct threads *threads, u32 parent_tid, u32 tid) {
    const struct thread *parent = id_table_find(&threads->known, parent_tid);
    if (parent != NULL && parent->is_covered && parent->attached_in_round != threads->round) {
        find_or_add(threads, tid)->is_covered = true;
    }
}

void forget_thread(struct threads *threads, u32 tid) {
    struct thread *thread = id_table_find(&threads->known, tid);
    if (thread != NULL) {
        id_table_remove(&threads->known, &thread->entry);
        free(thread);
    }
}

void forget_vanished_threads(struct threads *threads) {
    const struct id_entry *next = id_table_first(&threads->known);
    while (next != NULL) {
        u32 tid = next->id;
        next = id_table_next(next);
        if (!task_exists(tid)) {
            forget_thread(threads, tid);
        }
    }
}

bool is_without_samples(const struct threads *threads, u32 tid) {
    const struct thread *thread = id_table_find(&threads->known, tid);
    return thread != NULL && !thread->has_samples;
}

bool is_duplicate_sample(struct threads *threads, u32 ring, const struct record_origin *origin) {
    struct thread *thread = find_or_add(threads, origin->tid);
    thread->has_samples = true;
    if (thread->event_ids[ring] == 0) {
        thread->event_ids[ring] = origin->event_id;
    }
    return thread->event_ids[ring] != origin->event_id;
}

static void list_threads_of(struct process *process, struct buffer *candidates) {
    u32 pid = process->update.pid;
    size_t size_before = candidates->size;
    DIR *tids = proc_list((int)pid, "task");
    if (tids != NULL) {
        for (int tid = next_number_in(tids); tid >= 0; tid = next_number_in(tids)) {
            struct candidate candidate = {.pid = pid, .tid = tid, .cpu_ticks = process->cpu_ticks};
            buffer_append(candidates, &candidate, sizeof candidate);
        }
        closedir(tids);
    } else if (task_exists(pid)) {
        process->update.refusal = EACCES; /* /proc hides it from us */
    }
    if (candidates->size == size_before) {
        process->may_have_ended = true;
    }
}

void list_candidates(struct processes *processes, struct buffer *candidates) {
    const struct id_table *living = &processes->living;
    for (struct process *each = id_table_first(living); each != NULL; each = id_table_next(&each->entry)) {
        if (each->is_chosen && !each->is_settled && !each->is_kernel_thread && each->update.pid != (u32)getpid()) {
            list_threads_of(each, candidates);
        }
    }
}

static void close_events_from(struct threads *threads, size_t size) {
    while (threads->events.size > size) {
        threads->events.size -= sizeof(int);
        close(*(const int *)(threads->events.bytes + threads->events.size));
    }
}

void close_all_events(struct threads *threads) {
    close_events_from(threads, 0);
}

/* Returns 0, or an errno. */
static int attach_to_thread(struct threads *threads, u32 tid) {
    size_t size_before = threads->events.size;
    for (u32 i = 0; i < threads->rings->count; i++) {
        const struct ring *ring = &threads->rings->each[i];
        int event = open_thread_event(threads->access, tid, ring->cpu, ring->event);
        if (event < 0) {
            int error = errno;
            close_events_from(threads, size_before);
            return error;
        }
        buffer_append(&threads->events, &event, sizeof event);
    }
    struct thread *thread = find_or_add(threads, tid);
    thread->is_covered = true;
    thread->attached_in_round = threads->round;
    return 0;
}

/* Attaches to all of the process's threads or to none. Samples of only some threads would be mistaken for the whole
 * process. */
static void attach_to_process(struct threads *threads, struct process *process, const struct candidate *its,
                              size_t count) {
    size_t wanted = 0;
    for (size_t i = 0; i < count; i++) {
        wanted += !is_covered(threads, its[i].tid);
    }
    size_t size_before = threads->events.size;
    int refusal = 0;
    if (size_before / sizeof(int) + wanted * threads->rings->count > threads->most_events) {
        refusal = EMFILE;
    }
    for (size_t i = 0; i < count && refusal == 0; i++) {
        if (!is_covered(threads, its[i].tid)) {
            refusal = attach_to_thread(threads, its[i].tid);
        }
        if (refusal == ESRCH) {
            refusal = 0;
            process->may_have_ended = true;
        }
    }
    if (refusal != 0) {
        close_events_from(threads, size_before);
        for (size_t i = 0; i < count; i++) {
            forget_thread(threads, its[i].tid);
        }
    }
    process->update.refusal = refusal;
    /* Until a listing finds nothing new, a thread may have been born to one that had no events yet. */
    process->is_settled = threads->events.size == size_before;
}

/* If descriptors run out, the processes that have used the least CPU time are the ones that go unsampled. */
static int busiest_first(const void *left, const void *right) {
    const struct candidate *a = left;
    const struct candidate *b = right;
    if (a->cpu_ticks != b->cpu_ticks) {
        return (a->cpu_ticks < b->cpu_ticks) - (a->cpu_ticks > b->cpu_ticks);
    }
    return (a->pid < b->pid) - (a->pid > b->pid);
}

void attach_to_candidates(struct threads *threads, struct processes *processes, struct buffer *candidates) {
    struct candidate *all = (void *)candidates->bytes;
    size_t count = candidates->size / sizeof *all;
    if (count == 0) {
        return;
    }
    qsort(all, count, sizeof *all, busiest_first);
    size_t end = 0;
    for (size_t start = 0; start < count; start = end) {
        while (end < count && all[end].pid == all[start].pid) {
            end++;
        }
        struct process *process = id_table_find(&processes->living, all[start].pid);
        if (process != NULL) {
            attach_to_process(threads, process, all + start, end - start);
        }
    }
}

void close_spent_events(struct threads *threads) {
    size_t width = threads->rings->count;
    int *events = (void *)threads->events.bytes;
    size_t count = threads->events.size / sizeof(int) / width;
    struct pollfd *lasts = allocate(count * sizeof *lasts);
    for (size_t i = 0; i < count; i++) {
        /* A task that has inherited a thread's last event has its other events too, so we poll only the last. */
        lasts[i].fd = events[(i + 1) * width - 1];
    }
    poll(lasts, count, 0);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (lasts[i].revents & POLLHUP) {
            for (size_t ring = 0; ring < width; ring++) {
                close(events[i * width + ring]);
            }
        } else {
            memmove(events + kept * width, events + i * width, width * sizeof(int));
            kept++;
        }
    }
    threads->events.size = kept * width * sizeof(int);
    free(lasts);
}
