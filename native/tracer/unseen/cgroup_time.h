/* Measures the unwatched time: the CPU time of the traced cgroups, less that of the traced processes. */
#ifndef UNSEEN_CGROUP_TIME_H
#define UNSEEN_CGROUP_TIME_H

#include <stdint.h>

#include "tracer/process/session.h"

#define UNBOUNDED (INT64_MAX / 2) /* with room for what may be added to it */

struct cgroup_meter {
    u64 ended_ns;          /* the CPU time of the traced processes that have ended */
    i64 most_unwatched_ns; /* a higher reading proves that an unwatched process has run */
    u64 helpers_faults;    /* those of the children that Python has reaped, at the last look */
    bool has_begun;
};

struct cgroup_meter *meter_of(const struct session *session);

/* The processes run while we read, so the unwatched time is only known to lie between two bounds. */
struct bounds {
    i64 least;
    i64 most;
};

struct bounds read_unwatched_time(const struct session *session);

/* The next reading is compared with this one. */
void start_span(struct session *session, struct bounds unwatched);

/* Call it before the zombie is collected. */
void meter_ended_task(struct session *session, int tid);

/* For a task that the kernel releases by itself, so that we cannot read its last moments. */
void allow_for_unmetered_exit(struct session *session);

#endif
