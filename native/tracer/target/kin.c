#include "tracer/target/kin.h"

#include <linux/kcmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tracer/target/proc.h"

/* The process is stopped meanwhile, and each thread has a list of children of its own. */
enum { MOST_THREADS_ASKED = 256, DECIMAL = 10 };

struct question {
    int tid;
    bool (*is_expected)(const void *argument, int pid);
    const void *argument;
};

static bool is_unexpected_sharer(const struct question *question, int other) {
    return other > 0 && !question->is_expected(question->argument, other) &&
           syscall(SYS_kcmp, question->tid, other, KCMP_VM, 0, 0) == 0;
}

static bool has_sharing_child(const struct question *question, int pid, int thread) {
    char name[PROC_PATH_ROOM];
    snprintf(name, sizeof name, "task/%d/children", thread);
    char *children = proc_read(pid, name, NULL);
    bool is_found = false;
    char *rest = children;
    int child = 1;
    while (rest != NULL && child > 0 && !is_found) {
        child = (int)strtol(rest, &rest, DECIMAL);
        is_found = is_unexpected_sharer(question, child);
    }
    free(children);
    return is_found;
}

bool shares_memory_with_kin(int pid, int tid, bool (*is_expected)(const void *argument, int pid),
                            const void *argument) {
    struct question question = {.tid = tid, .is_expected = is_expected, .argument = argument};
    if (is_unexpected_sharer(&question, (int)status_number(pid, "PPid"))) {
        return true;
    }
    DIR *threads = proc_list(pid, "task");
    if (threads == NULL) {
        return false;
    }
    bool is_found = false;
    int thread = next_number_in(threads);
    for (int asked = 0; thread >= 0 && asked < MOST_THREADS_ASKED && !is_found; asked++) {
        is_found = has_sharing_child(&question, pid, thread);
        thread = next_number_in(threads);
    }
    closedir(threads);
    return is_found;
}
