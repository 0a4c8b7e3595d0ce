#include "tracer/warp/descriptors.h"

#include <stdio.h>
#include <unistd.h>

#include "common/memory.h"

struct link_target target_of(int tid, int descriptor) {
    char name[PROC_PATH_ROOM];
    char path[PROC_PATH_ROOM];
    struct link_target target = {0};
    snprintf(name, sizeof name, "fd/%d", descriptor);
    proc_path(path, tid, name);
    if (readlink(path, target.text, sizeof target.text - 1) < 0) {
        target.text[0] = '\0';
    }
    return target;
}

char *read_fdinfo(int tid, int descriptor) {
    char name[PROC_PATH_ROOM];
    snprintf(name, sizeof name, "fdinfo/%d", descriptor);
    return proc_read(tid, name, NULL);
}

static void add_descriptors_of(const struct task *task, struct descriptor_list *found) {
    DIR *folder = proc_list(task->tracee.tid, "fd");
    if (folder == NULL) {
        return;
    }
    for (int number = next_number_in(folder); number >= 0; number = next_number_in(folder)) {
        found->list = reallocate(found->list, (found->count + 1) * sizeof *found->list);
        found->list[found->count] =
            (struct descriptor){.holder = task, .number = number, .target = target_of(task->tracee.tid, number)};
        found->count++;
    }
    closedir(folder);
}

/* A leader that has ended shows no descriptors, so then each of its threads is asked. */
static bool stands_for_process(const struct session *session, const struct task *task) {
    const struct task *leader = find_task(&session->tasks, task->tracee.pid);
    return task->space != NULL && !is_exiting(task) && (leader == task || leader == NULL || is_exiting(leader));
}

struct descriptor_list list_descriptors(const struct session *session) {
    struct descriptor_list found = {0};
    FOR_EACH_TASK (task, &session->tasks) {
        if (stands_for_process(session, task)) {
            add_descriptors_of(task, &found);
        }
    }
    return found;
}
