#include "tracer/patch/kinship.h"

#include <unistd.h>

#include "tracer/patch/container.h"
#include "tracer/target/proc.h"

enum { MOST_STEPS = 4096, PARENT_IS_OUTSIDE = 0 };

/* A process and its ancestors, as far back as each of them has the same number of filters. */
struct lineage {
    int oldest;
    int second_oldest;    /* 0 if the lineage is one process */
    bool is_from_outside; /* the oldest one's parent is outside our pid namespace */
};

long filter_count(int tid) {
    return status_number(tid, "Seccomp_filters");
}

/* A child inherits the filters of the thread that forks it, and we cannot tell which thread that was. */
static bool has_count_in_every_thread(int pid, long count) {
    DIR *threads = proc_list(pid, "task");
    if (threads == NULL) {
        return false;
    }
    bool has_count = filter_count(pid) == count;
    for (int tid = next_number_in(threads); tid >= 0 && has_count; tid = next_number_in(threads)) {
        has_count = filter_count(tid) == count || has_ended(tid);
    }
    closedir(threads);
    return has_count;
}

static struct lineage lineage_of(int tid, long count) {
    struct lineage lineage = {.oldest = (int)status_number(tid, "Tgid")};
    for (int step = 0; step < MOST_STEPS; step++) {
        int parent = (int)status_number(lineage.oldest, "PPid");
        if (parent <= PARENT_IS_OUTSIDE) {
            lineage.is_from_outside = parent == PARENT_IS_OUTSIDE;
            break;
        }
        bool has_count = has_count_in_every_thread(parent, count);
        /* If the parent has ended meanwhile, we may have read about another process that was given its pid. */
        if (status_number(lineage.oldest, "PPid") != parent) {
            continue;
        }
        if (!has_count) {
            break;
        }
        lineage.second_oldest = lineage.oldest;
        lineage.oldest = parent;
    }
    return lineage;
}

/* One of those in /etc/shells. */
static bool runs_a_shell(int pid) {
    struct stat program;
    if (!proc_stat(pid, "exe", &program)) {
        return false;
    }
    bool is_shell = false;
    for (const char *path = getusershell(); path != NULL && !is_shell; path = getusershell()) {
        struct stat shell;
        is_shell = stat(path, &shell) == 0 && shell.st_dev == program.st_dev && shell.st_ino == program.st_ino;
    }
    endusershell();
    return is_shell;
}

/* A filter cannot be removed, so two processes that have as many as a common ancestor handed down have the same ones.
 * But the oldest of a lineage may have installed its filter after it forked, and a child may have installed another.
 * So the common ancestor must be one that has inherited the filters itself, or a shell, which installs none. */
static bool have_common_heir(struct lineage ours, struct lineage theirs) {
    if (ours.oldest == theirs.oldest && runs_a_shell(ours.oldest)) {
        return true;
    }
    return ours.second_oldest != 0 && ours.second_oldest == theirs.second_oldest;
}

bool have_same_filters(int ours, int theirs, long count) {
    /* The first process of a pid namespace adopts its orphans, whatever they descend from. */
    if (!share_namespace(ours, theirs, "pid")) {
        return false;
    }
    struct lineage our_lineage = lineage_of(ours, count);
    struct lineage their_lineage = lineage_of(theirs, count);
    if (have_common_heir(our_lineage, their_lineage)) {
        return true;
    }
    /* What is left is that both have only the filters with which their container was entered. */
    if (!our_lineage.is_from_outside || !their_lineage.is_from_outside || !share_container(ours, theirs)) {
        return false;
    }
    /* A runtime gives the container's one profile to each process that it starts there, as for `docker exec`. Whoever
     * enters namespaces that were made by hand may bring any filter. */
    return our_lineage.oldest == their_lineage.oldest || is_in_container_of_runtime();
}
