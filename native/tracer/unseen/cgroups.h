/* Notices a process that ran in a traced cgroup and was gone before Python could find it.
 *
 * The kernel reports nothing when a process is created in a cgroup with CLONE_INTO_CGROUP. But it charges each slice of
 * CPU time to the task and to the cgroup alike. So if the cgroup's time grows by more than that of the traced
 * processes, something else has run there. */
#ifndef UNSEEN_CGROUPS_H
#define UNSEEN_CGROUPS_H

#include "tracer/process/session.h"

extern const struct feature cgroups_feature;

#endif
