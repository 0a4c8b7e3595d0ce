/* The sampler's state, and what each of the kernel's records does to it. */
#ifndef SAMPLER_RECORDS_H
#define SAMPLER_RECORDS_H

#include "sampler/threads.h"

struct sampler {
    struct access access;
    struct rings rings;
    struct processes processes;
    struct threads threads; /* unused if we see the machine */
    struct batch batch;     /* the one being gathered */
    bool is_counting;       /* false during set-up, when only some threads have their events, and after the end */
    u64 duration_ns;        /* or 0 */
    u64 end;                /* the time at which to stop counting, or 0 during set-up */
    u64 counted_until;      /* the time that `batch` accounts for so far */
    bool has_just_lost;
};

void read_records(struct sampler *sampler);

#endif
