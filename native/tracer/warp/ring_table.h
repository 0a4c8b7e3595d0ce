/* The io_urings that the tree has set up, as far as a warp must know them. Owns the session's list, and each task's
 * registered rings. */
#ifndef WARP_RING_TABLE_H
#define WARP_RING_TABLE_H

#include "tracer/target/uring_queue.h"
#include "tracer/warp/call.h"

struct known_ring {
    struct known_ring *next;
    u64 identity;
    struct uring_parameters parameters;
    i32 clock;          /* on which io_uring_enter takes a deadline */
    u32 timeout_clocks; /* a bit for each that its timeouts have used */
    int mapped_by;      /* the process that `mappings` are of */
    struct uring_mapping mappings[URING_AREAS];
};

void note_ring_setup(struct call *call);
void note_ring_registration(struct call *call);

/* The ring that the call's first argument names, and the way to its memory. NULL if it names none. If it names one that
 * is not known, the warp is given up too. */
struct known_ring *ring_of_call(const struct call *call, bool is_registered, struct uring_access *access);

#endif
