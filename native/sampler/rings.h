/* A ring for each CPU, read as one stream in order of time. A process may map its vDSO on one CPU and be sampled
 * on another a moment later. */
#ifndef SAMPLER_RINGS_H
#define SAMPLER_RINGS_H

#include "common/buffer.h"
#include "sampler/events.h"

struct ring {
    u32 cpu;
    int event;
    struct perf_event_mmap_page *control;
};

struct rings {
    struct ring *each;
    u32 count;
    struct buffer records; /* copied out of the rings, and not yet handled */
    struct buffer index;   /* the time, place and ring of each of those records */
};

typedef void record_handler(void *context, u32 ring, const struct perf_event_header *record);

/* It leaves out the CPUs that the kernel does not have. On a failure errno says why. */
enum failure open_rings(struct rings *rings, const struct access *access, const u32 *cpus, u32 cpu_count);

/* Calls `handle` for every record that was written before this call, and perhaps for a few later ones. */
void read_rings(struct rings *rings, record_handler *handle, void *context);

#endif
