#include "tracer/target/time_namespace.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tracer/target/proc.h"

#define INITIAL_NAMESPACE 0xeffffffaU

/* 0 if the kernel has no time namespaces. */
static ino_t namespace_of(int tid, const char *name) {
    char path[PROC_PATH_ROOM];
    struct stat status;
    proc_path(path, tid, name);
    if (stat(path, &status) != 0) {
        return 0;
    }
    return status.st_ino;
}

/* A task's file shows the namespace that its children get, which after an unshare is not its own. */
static bool read_offset_through(int tid, ino_t wanted, i64 *offset) {
    if (namespace_of(tid, "ns/time_for_children") != wanted) {
        return false;
    }
    long long seconds = 0;
    long long nanoseconds = 0;
    char *text = proc_read(tid, "timens_offsets", NULL);
    bool is_read = text != NULL && sscanf(text, "%*s %lld %lld", &seconds, &nanoseconds) == 2;
    free(text);
    *offset = seconds * (i64)SECOND + nanoseconds;
    return is_read;
}

static bool find_absolute_offset(int tid, ino_t namespace, i64 *offset) {
    if (namespace == INITIAL_NAMESPACE) {
        *offset = 0;
        return true;
    }
    return read_offset_through(tid, namespace, offset) ||
           read_offset_through((int)status_number(tid, "PPid"), namespace, offset);
}

bool find_clock_offset(int tid, i64 *offset) {
    ino_t our_namespace = namespace_of(getpid(), "ns/time");
    ino_t its_namespace = namespace_of(tid, "ns/time");
    if (its_namespace == our_namespace) {
        *offset = 0;
        return true;
    }
    i64 ours = 0;
    i64 its = 0;
    if (its_namespace == 0 || !find_absolute_offset(getpid(), our_namespace, &ours) ||
        !find_absolute_offset(tid, its_namespace, &its)) {
        return false;
    }
    *offset = its - ours;
    return true;
}
