#include "tracer/process/task.h"

#include <stdlib.h>

#include "common/memory.h"
#include "tracer/base/clock.h"

struct task *find_task(const struct task_table *table, int tid) {
    struct task *task = table->buckets[tid % TASK_BUCKETS];
    while (task != NULL && task->tracee.tid != tid) {
        task = task->next_in_bucket;
    }
    return task;
}

struct task *add_task(struct task_table *table, int tid) {
    struct task *task = allocate(sizeof *task);
    task->tracee = (struct tracee){.tid = tid, .pid = tid};
    task->added_at = now();

    task->next_in_bucket = table->buckets[tid % TASK_BUCKETS];
    table->buckets[tid % TASK_BUCKETS] = task;
    task->next = table->first;
    if (task->next != NULL) {
        task->next->previous = task;
    }
    table->first = task;
    table->count++;
    return task;
}

struct thread_list list_held_threads(const struct task_table *table, const struct space *space) {
    int *tids = allocate(space->users * sizeof *tids);
    size_t count = 0;
    FOR_EACH_TASK (task, table) {
        if (task->space == space && task->is_held) {
            tids[count] = task->tracee.tid;
            count++;
        }
    }
    return (struct thread_list){.tids = tids, .count = count};
}

void delete_task(struct task_table *table, struct task *task) {
    struct task **link = &table->buckets[task->tracee.tid % TASK_BUCKETS];
    while (*link != task) {
        link = &(*link)->next_in_bucket;
    }
    *link = task->next_in_bucket;
    table->count--;

    if (table->first == task) {
        table->first = task->next;
    } else {
        task->previous->next = task->next;
    }
    if (task->next != NULL) {
        task->next->previous = task->previous;
    }
    free(task->syscall.uring);
    free(task);
}
