/* Events for each thread, for a user who may not sample whole CPUs.
 *
 * What a thread starts inherits its events, so only threads that were there first need descriptors. One that is
 * born while we attach to its parent may get some of the events or none. We attach to it as well, and count the
 * samples of just one event for each thread and CPU. */
#ifndef SAMPLER_THREADS_H
#define SAMPLER_THREADS_H

#include "sampler/processes.h"
#include "sampler/rings.h"

struct threads {
    const struct access *access;
    const struct rings *rings;
    struct id_table known;
    struct buffer events; /* descriptors: for each thread that we attached to, one for each ring */
    size_t most_events;
    u64 round; /* counts the rounds of attaching. The rings are read between rounds */
};

/* A thread that may need events. */
struct candidate {
    u32 pid;
    u32 tid;
    u64 cpu_ticks; /* of the whole process */
};

void note_new_thread(struct threads *threads, u32 parent_tid, u32 tid);
void forget_thread(struct threads *threads, u32 tid);
void forget_vanished_threads(struct threads *threads);
bool is_without_samples(const struct threads *threads, u32 tid);
bool is_duplicate_sample(struct threads *threads, u32 ring, const struct record_origin *origin);

/* Read the rings between these two, to learn which of the candidates have inherited their events. */
void list_candidates(struct processes *processes, struct buffer *candidates);
void attach_to_candidates(struct threads *threads, struct processes *processes, struct buffer *candidates);

/* Closes a thread's events once that thread, and every task that inherited them, has ended. */
void close_spent_events(struct threads *threads);
void close_all_events(struct threads *threads);

#endif
