#include "tracer/process/task.h"

#include <stdlib.h>

#include "common/memory.h"
#include "tracer/base/clock.h"

struct task *find_task(const struct id_table *table, int tid) {
    return id_table_find(table, (u32)tid);
}

struct task *add_task(struct id_table *table, int tid) {
    struct task *task = allocate(sizeof *task);
    task->tracee = (struct tracee){.tid = tid, .pid = tid};
    task->added_at = now();
    task->features = new_feature_states();
    id_table_add(table, &task->entry, (u32)tid);
    return task;
}

struct thread_list list_held_threads(const struct id_table *table, const struct space *space) {
    int *tids = allocate(space->users * sizeof *tids);
    size_t count = 0;
    FOR_EACH_TASK (task, table) {
        if (task->space == space && is_held(task)) {
            tids[count] = task->tracee.tid;
            count++;
        }
    }
    return (struct thread_list){.tids = tids, .count = count};
}

void delete_task(struct id_table *table, struct task *task) {
    id_table_remove(table, &task->entry);
    free_feature_states(task->features);
    free(task);
}

void mark_held(struct task *task) {
    if (task->state != TASK_IS_EXITING) {
        task->state = TASK_IS_HELD;
    }
}

void mark_running(struct task *task) {
    if (task->state != TASK_IS_EXITING) {
        task->state = TASK_IS_RUNNING;
    }
}

void mark_exiting(struct task *task) {
    task->state = TASK_IS_EXITING;
}

void mark_execed(struct task *task) {
    task->state = TASK_IS_RUNNING;
}

void begin_attach(struct task *task) {
    task->intent = INTENT_ATTACH;
}

void end_attach(struct task *task) {
    task->intent = INTENT_FOLLOW;
}

void ask_for_detach(struct task *task) {
    if (task->intent == INTENT_FOLLOW) {
        task->intent = INTENT_DETACH;
    }
}

void inherit_intent(struct task *task, const struct task *from) {
    if (from->intent != INTENT_FOLLOW) {
        task->intent = from->intent;
    }
}
