/* What /proc says of a ring, for those whose layout is unknown or whose memory cannot be read. Owns nothing. */
#ifndef URING_DESCRIPTION_H
#define URING_DESCRIPTION_H

#include "tracer/base/names.h"
#include "tracer/target/uring_queue.h"

struct uring_description {
    bool is_polled;
    bool has_head; /* old kernels give neither the head nor what waits */
    u32 mask;
    u32 head;
    u32 waiting; /* slots */
};

/* All 0 if there is none. */
struct uring_description describe_uring(const struct uring_handle *handle);

/* Fails if the kernel's list of what waits is missing, or cannot be trusted. */
bool read_described_queue(const struct uring_handle *handle, const struct names *names, struct waiting_queue *queue);

/* Where the process has mapped the ring's head. */
struct uring_mapping find_mapped_indexes(const struct uring_handle *handle);

/* Whether some ring of the process has a polling thread. */
bool has_polling_thread(int pid);

#endif
