#include "tracer/unseen/cgroup_time.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tracer/base/clock.h"
#include "tracer/target/proc.h"

enum {
    DECIMAL = 10,
    NOISE = 50 * MICROSECOND,         /* far less than the briefest process takes */
    WORKERS_EXIT = 200 * MICROSECOND, /* what one of the kernel's workers uses after it has left its process */
    LONGEST_TICK = 10 * MILLISECOND,  /* the most that a running task can have used without being charged */
    NARROW_ENOUGH = 50 * MICROSECOND,
    TIME_FOR_NARROWING = 500 * MICROSECOND,
    PAUSE_FOR_ZOMBIE = 50 * MICROSECOND,
    MOST_PAUSES_FOR_ZOMBIE = 100,
};

/* 0 if the cgroup has been removed. */
static i64 usage_in(const char *stat_file) {
    static const char key[] = "usage_usec ";
    char line[PROC_PATH_ROOM];
    i64 usage = 0;
    FILE *file = fopen(stat_file, "re");
    if (file == NULL) {
        return 0;
    }
    if (fgets(line, sizeof line, file) != NULL && strncmp(line, key, strlen(key)) == 0) {
        usage = strtoll(line + strlen(key), NULL, DECIMAL) * (i64)MICROSECOND;
    }
    (void)fclose(file);
    return usage;
}

struct cgroup_meter *meter_of(const struct session *session) {
    static const struct state_key key = {.size = sizeof(struct cgroup_meter)};
    return state_of_feature(session->states, &key);
}

/* The tracer's arguments name the cpu.stat of each. */
static i64 time_of_cgroups(const struct session *session) {
    i64 time = 0;
    for (char **file = session->arguments; *file != NULL; file++) {
        time += usage_in(*file);
    }
    return time;
}

/* True of one task in each process. That is its leader, unless the leader had ended before the attach. */
static bool stands_for_process(const struct id_table *tasks, const struct task *task) {
    int pid = task->tracee.pid;
    if (task->space == NULL || find_task(tasks, pid) != NULL) {
        return task->space != NULL && task->tracee.tid == pid;
    }
    const struct task *sibling = next_task(task);
    while (sibling != NULL && sibling->tracee.pid != pid) {
        sibling = next_task(sibling);
    }
    return sibling == NULL;
}

static u64 cpu_time_of(int pid) {
    u64 time = 0;
    read_cpu_time(pid, &time);
    return time;
}

static i64 time_of_processes(const struct session *session) {
    u64 total = meter_of(session)->ended_ns;
    FOR_EACH_TASK (task, &session->tasks) {
        if (stands_for_process(&session->tasks, task)) {
            total += cpu_time_of(task->tracee.pid);
        }
    }
    if (session->context.settings.shares_cgroup) {
        total += cpu_time_of(getpid()) + cpu_time_of(session->parent_pid);
    }
    return (i64)total;
}

static struct bounds read_once(const struct session *session) {
    i64 before = time_of_cgroups(session);
    i64 watched = time_of_processes(session);
    i64 after = time_of_cgroups(session);
    return (struct bounds){.least = before - watched, .most = after - watched};
}

static i64 width_of(struct bounds bounds) {
    return bounds.most - bounds.least;
}

/* A busy process widens the bounds whenever it is charged during a reading, so we try for one in between. */
static struct bounds read_narrowly(const struct session *session) {
    struct bounds narrowest = read_once(session);
    u64 end = now() + TIME_FOR_NARROWING;
    while (width_of(narrowest) > NARROW_ENOUGH) {
        struct bounds next = read_once(session);
        if (width_of(next) < width_of(narrowest)) {
            narrowest = next;
        }
        if (now() >= end) {
            break;
        }
    }
    return narrowest;
}

static i64 median_of(i64 first, i64 second, i64 third) {
    if ((first <= second) == (second <= third)) {
        return second;
    }
    if ((second <= first) == (first <= third)) {
        return first;
    }
    return third;
}

/* A single reading can fall between the kernel's charge to a task and its charge to the cgroup. */
struct bounds read_unwatched_time(const struct session *session) {
    struct bounds first = read_narrowly(session);
    struct bounds second = read_narrowly(session);
    struct bounds third = read_narrowly(session);
    return (struct bounds){.least = median_of(first.least, second.least, third.least),
                           .most = median_of(first.most, second.most, third.most)};
}

/* The kernel's workers, such as those of io_uring, are threads that nobody traces, and that may end at any time. */
static i64 count_untraced_threads(const struct session *session) {
    i64 count = 0;
    FOR_EACH_TASK (task, &session->tasks) {
        struct task_stat stat;
        if (stands_for_process(&session->tasks, task) && read_task_stat(task->tracee.pid, &stat)) {
            count += (i64)stat.threads;
        }
    }
    if (count < (i64)session->tasks.count) {
        return 0;
    }
    return count - (i64)session->tasks.count;
}

void start_span(struct session *session, struct bounds unwatched) {
    meter_of(session)->most_unwatched_ns = unwatched.most + NOISE + count_untraced_threads(session) * WORKERS_EXIT;
}

/* We hear of a zombie before it has left its CPU, and only then is its time final. The kernel answers a read of this
 * file with "running" until it has. Only root may read a zombie's. */
static bool wait_until_off_cpu(int tid) {
    for (int pauses = 0; pauses < MOST_PAUSES_FOR_ZOMBIE; pauses++) {
        char *state = proc_read(tid, "syscall", NULL);
        bool is_known = state != NULL && state[0] != '\0';
        bool is_running = is_known && strncmp(state, "running", strlen("running")) == 0;
        free(state);
        if (!is_running) {
            return is_known;
        }
        pause_for(PAUSE_FOR_ZOMBIE);
    }
    return false;
}

void allow_for_unmetered_exit(struct session *session) {
    meter_of(session)->most_unwatched_ns += LONGEST_TICK;
}

void meter_ended_task(struct session *session, int tid) {
    struct cgroup_meter *meter = meter_of(session);
    if (!meter->has_begun || session->is_leaving) {
        return;
    }
    if (!wait_until_off_cpu(tid)) {
        allow_for_unmetered_exit(session);
    }
    /* A thread's time stays with its process. Only a process's own id has a clock. */
    u64 time = 0;
    const struct task *task = find_task(&session->tasks, tid);
    if (read_cpu_time(tid, &time)) {
        meter->ended_ns += time;
    } else if (task != NULL && find_task(&session->tasks, task->tracee.pid) == NULL) {
        meter->most_unwatched_ns = UNBOUNDED; /* a process without a leader may vanish now, with all its time */
    }
}
