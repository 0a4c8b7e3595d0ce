#include "tracer/warp/timer_table.h"

#include <stdlib.h>

#include "common/memory.h"

enum { TIMER_BUCKETS = 64 };

struct process_timers {
    struct id_entry entry;
    struct timer *buckets[TIMER_BUCKETS];
};

static struct id_table *processes_of(const struct session *session) {
    static const struct state_key key = {.size = sizeof(struct id_table)};
    return state_of_feature(session->states, &key);
}

/* The link that points at the timer, or else the one at the end of its bucket. */
static struct timer **link_to(struct process_timers *process, struct timer_name name) {
    struct timer **link = &process->buckets[(u32)name.id % TIMER_BUCKETS];
    while (*link != NULL && ((*link)->name.kind != name.kind || (*link)->name.id != name.id)) {
        link = &(*link)->next;
    }
    return link;
}

static void unlink_timer(struct timer **link) {
    struct timer *timer = *link;
    *link = timer->next;
    free(timer);
}

bool *has_had_timerfd(const struct session *session) {
    static const struct state_key key = {.size = sizeof(bool)};
    return state_of_feature(session->states, &key);
}

static struct timer *first_from_bucket(const struct process_timers *process, u32 bucket) {
    while (process != NULL && bucket < TIMER_BUCKETS) {
        if (process->buckets[bucket] != NULL) {
            return process->buckets[bucket];
        }
        bucket++;
    }
    return NULL;
}

struct timer *first_timer(const struct session *session, int pid) {
    return first_from_bucket(id_table_find(processes_of(session), pid), 0);
}

struct timer *next_timer(const struct session *session, const struct timer *timer) {
    if (timer->next != NULL) {
        return timer->next;
    }
    return first_from_bucket(id_table_find(processes_of(session), timer->name.pid),
                             (u32)timer->name.id % TIMER_BUCKETS + 1);
}

struct timer *find_timer(const struct session *session, struct timer_name name) {
    struct process_timers *process = id_table_find(processes_of(session), name.pid);
    if (process == NULL) {
        return NULL;
    }
    return *link_to(process, name);
}

struct timer *find_or_add_timer(const struct session *session, struct timer_name name) {
    struct process_timers *process = id_table_find(processes_of(session), name.pid);
    if (process == NULL) {
        process = allocate(sizeof *process);
        id_table_add(processes_of(session), &process->entry, name.pid);
    }
    struct timer **link = link_to(process, name);
    if (*link == NULL) {
        *link = allocate(sizeof **link);
        (*link)->name = name;
    }
    return *link;
}

void delete_timer(const struct session *session, struct timer_name name) {
    struct process_timers *process = id_table_find(processes_of(session), name.pid);
    if (process == NULL) {
        return;
    }
    struct timer **link = link_to(process, name);
    if (*link != NULL) {
        unlink_timer(link);
    }
}

static void empty_bucket(struct timer **link, bool only_posix_timers) {
    while (*link != NULL) {
        if (only_posix_timers && (*link)->name.kind != TIMER_KIND_POSIX) {
            link = &(*link)->next;
        } else {
            unlink_timer(link);
        }
    }
}

void forget_timers(struct session *session, struct task *task) {
    struct process_timers *process = id_table_find(processes_of(session), task->tracee.tid);
    if (process == NULL) {
        return;
    }
    for (int i = 0; i < TIMER_BUCKETS; i++) {
        empty_bucket(&process->buckets[i], !is_exiting(task));
    }
    if (is_exiting(task)) {
        id_table_remove(processes_of(session), &process->entry);
        free(process);
    }
}
