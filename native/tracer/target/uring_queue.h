/* A process's io_uring submission queue, which we map too, and only read. A queue owns its two mappings. */
#ifndef TARGET_URING_QUEUE_H
#define TARGET_URING_QUEUE_H

#include "tracer/base/names.h"

enum { MOST_URING_ENTRIES = 32768 };
enum { URING_IS_POLLED = 1 << 1, URING_HAS_WIDE_ENTRIES = 1 << 10, URING_HAS_NO_ARRAY = 1 << 16 };

/* The start of the kernel's struct io_uring_params. The offsets are within the queue's mapping. */
struct uring_parameters {
    u32 entries;
    u32 completion_entries;
    u32 flags;
    u32 not_needed[7];
    u32 head_offset;
    u32 tail_offset;
    u32 other_offsets[4];
    u32 array_offset;
};

struct uring_queue {
    struct uring_parameters parameters;
    const u8 *indexes; /* NULL if it could not be mapped */
    const u8 *entries; /* NULL too for a polled ring, whose entries the kernel may take before we can */
};

struct uring_queue map_uring_queue(int pid, int descriptor, const struct uring_parameters *parameters);
void unmap_uring_queue(const struct uring_queue *queue);

u32 uring_head(const struct uring_queue *queue);

/* The opcodes that wait in the queue, up to `most`. Returns how many. */
u32 read_waiting_opcodes(const struct uring_queue *queue, u16 *opcodes, u32 most);

/* For a ring whose set-up we did not see, from the kernel's description of its descriptor. */
bool is_polled_uring(int tid, int descriptor);
u32 read_described_opcodes(int tid, int descriptor, const struct names *names, u16 *opcodes, u32 most);

#endif
