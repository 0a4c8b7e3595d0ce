/* Lets a hook know at once that its tracer has died. No tracer keeps signal handlers off the hook's stacks then, so it
 * lets every call pass. An arena's lifeline is a robust futex, which the kernel marks when its owner ends.
 *
 * The program can write to its arena, so the list's links lie in private memory just before it. That rules out libc's
 * robust mutexes. The main thread owns the list. */
#ifndef COLLECT_LIFELINE_H
#define COLLECT_LIFELINE_H

#include <linux/futex.h>

#include "protocol/arena.h"

struct lifelines {
    struct robust_list_head head; /* the kernel reads it, so it must not move */
};

/* From then on the hook works. */
void tie_lifeline(struct lifelines *lifelines, struct arena *arena);
void cut_lifeline(struct lifelines *lifelines, struct arena *arena);

#endif
