/* Tell whether two tasks are in one container. The kernel has no such notion, so this goes by what they share. */
#ifndef PATCH_CONTAINER_H
#define PATCH_CONTAINER_H

#include "protocol/types.h"

/* `kind` is a name in /proc/PID/ns. */
bool share_namespace(int first, int second, const char *kind);

/* The containers of a pod may share most namespaces, but each has its own root directory and cgroup. */
bool share_container(int first, int second);

/* Whether a container runtime has set up the tracer's pid namespace. */
bool is_in_container_of_runtime(void);

#endif
