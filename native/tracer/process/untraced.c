#include "tracer/process/untraced.h"

#include <linux/kcmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tracer/target/proc.h"

/* The process is stopped meanwhile, and each thread has a list of children of its own. */
enum { MOST_THREADS_ASKED = 256, DECIMAL = 10 };

static bool is_untraced_sharer(const struct id_table *tasks, const struct task *task, int other) {
    if (other <= 0) {
        return false;
    }
    /* A task from a separate attach has its own struct space, so it is not stopped together with this one. */
    const struct task *known = find_task(tasks, other);
    return (known == NULL || known->space != task->space) &&
           syscall(SYS_kcmp, task->tracee.tid, other, KCMP_VM, 0, 0) == 0;
}

static bool has_sharing_child(const struct id_table *tasks, const struct task *task, int thread) {
    char name[PROC_PATH_ROOM];
    snprintf(name, sizeof name, "task/%d/children", thread);
    char *children = proc_read(task->tracee.pid, name, NULL);
    bool is_found = false;
    char *rest = children;
    int child = 1;
    while (rest != NULL && child > 0 && !is_found) {
        child = (int)strtol(rest, &rest, DECIMAL);
        is_found = is_untraced_sharer(tasks, task, child);
    }
    free(children);
    return is_found;
}

bool has_untraced_sharer(const struct id_table *tasks, const struct task *task) {
    if (is_untraced_sharer(tasks, task, (int)status_number(task->tracee.pid, "PPid"))) {
        return true;
    }
    DIR *threads = proc_list(task->tracee.pid, "task");
    if (threads == NULL) {
        return false;
    }
    bool is_found = false;
    int thread = next_number_in(threads);
    for (int asked = 0; thread >= 0 && asked < MOST_THREADS_ASKED && !is_found; asked++) {
        is_found = has_sharing_child(tasks, task, thread);
        thread = next_number_in(threads);
    }
    closedir(threads);
    return is_found;
}

bool is_traced_by_us(const struct id_table *tasks, int tid) {
    return find_task(tasks, tid) != NULL || status_number(tid, "TracerPid") == getpid();
}

bool has_untraced_thread(const struct id_table *tasks, int pid) {
    DIR *threads = proc_list(pid, "task");
    if (threads == NULL) {
        return false;
    }
    bool is_found = false;
    for (int tid = next_number_in(threads); tid >= 0 && !is_found; tid = next_number_in(threads)) {
        is_found = !is_traced_by_us(tasks, tid) && !is_io_worker(tid) && !has_begun_to_end(tid);
    }
    closedir(threads);
    return is_found;
}
