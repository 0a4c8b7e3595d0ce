/* What /proc says of a warped process's descriptors. */
#ifndef WARP_DESCRIPTORS_H
#define WARP_DESCRIPTORS_H

#include "tracer/process/session.h"
#include "tracer/target/proc.h"

/* What a descriptor's link points at, such as "pipe:[1234]". It is cut short if it is long, and is "" on an error. */
struct link_target {
    char text[PROC_PATH_ROOM];
};

struct link_target target_of(int tid, int descriptor);

/* The caller frees it. NULL, with errno, if it cannot be read. */
char *read_fdinfo(int tid, int descriptor);

struct descriptor {
    const struct task *holder;
    int number;
    struct link_target target;
};

struct descriptor_list {
    struct descriptor *list; /* the caller frees it */
    size_t count;
};

/* Those of every process of the tree. A process that is not dumpable shows none. */
struct descriptor_list list_descriptors(const struct session *session);

#endif
