#include "tracer/patch/container.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

#include "tracer/target/proc.h"

/* The kernel gives the host's cgroup namespace this inode number. */
#define INITIAL_CGROUP_NAMESPACE 0xeffffffbU

/* Also true if this kernel has no such link. */
static bool lead_to_same_file(int first, int second, const char *link) {
    struct stat first_file;
    struct stat second_file;
    if (!proc_stat(first, link, &first_file)) {
        return errno == ENOENT && !has_ended(first);
    }
    return proc_stat(second, link, &second_file) && first_file.st_dev == second_file.st_dev &&
           first_file.st_ino == second_file.st_ino;
}

/* Also true if this kernel has no such file. */
static bool have_same_text(int first, int second, const char *name) {
    char *first_text = proc_read(first, name, NULL);
    char *second_text = proc_read(second, name, NULL);
    bool is_same = first_text == NULL && second_text == NULL;
    if (first_text != NULL && second_text != NULL) {
        is_same = strcmp(first_text, second_text) == 0;
    }
    free(first_text);
    free(second_text);
    return is_same;
}

bool share_namespace(int first, int second, const char *kind) {
    char link[PROC_PATH_ROOM];
    snprintf(link, sizeof link, "ns/%s", kind);
    return lead_to_same_file(first, second, link);
}

static bool share_everything(int first, int second) {
    static const char *const kinds[] = {"cgroup", "ipc", "mnt", "net", "time", "user", "uts"};
    for (size_t i = 0; i < LENGTH_OF(kinds); i++) {
        if (!share_namespace(first, second, kinds[i])) {
            return false;
        }
    }
    return have_same_text(first, second, "cgroup") && have_same_text(first, second, "attr/current");
}

/* A cgroup outside our cgroup namespace is shown with a path that leads upwards. */
static bool is_in_our_cgroup_tree(int tid) {
    char *cgroups = proc_read(tid, "cgroup", NULL);
    bool is_inside = cgroups != NULL && strstr(cgroups, ":/..") == NULL;
    free(cgroups);
    return is_inside;
}

/* An init system in a container gives each service a cgroup and some namespaces of its own, all within the cgroup
 * namespace that belongs to the container. */
static bool share_private_cgroup_tree(int first, int second) {
    struct stat namespace;
    return proc_stat(first, "ns/cgroup", &namespace) && namespace.st_ino != INITIAL_CGROUP_NAMESPACE &&
           share_namespace(first, second, "cgroup") && is_in_our_cgroup_tree(first) && is_in_our_cgroup_tree(second);
}

bool share_container(int first, int second) {
    return share_namespace(first, second, "pid") && lead_to_same_file(first, second, "root") &&
           (share_everything(first, second) || share_private_cgroup_tree(first, second));
}

/* A runtime covers parts of the /proc that it mounts: those of OCI make /proc/sys read-only, and LXC gives the
 * container a boot id of its own. A pid namespace that is made inside the container has another /proc, without these.
 */
bool is_in_container_of_runtime(void) {
    struct statvfs settings;
    if (statvfs("/proc/sys", &settings) == 0 && (settings.f_flag & ST_RDONLY)) {
        return true;
    }
    struct stat proc;
    struct stat boot_id;
    return stat("/proc", &proc) == 0 && stat("/proc/sys/kernel/random/boot_id", &boot_id) == 0 &&
           boot_id.st_dev != proc.st_dev;
}
