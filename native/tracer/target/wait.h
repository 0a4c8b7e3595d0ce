/* Wait for a tracee to stop or end. */
#ifndef TARGET_WAIT_H
#define TARGET_WAIT_H

#include "tracer/target/tracee.h"

enum { ANY_TRACEE = -1 };

struct wait_event {
    int tid; /* 0 if there is none, as after a tick */
    int status;
    bool is_no_tracee;
    bool may_have_ended; /* until the event is collected, such a task is a zombie that can be looked at */
    bool must_be_collected;
};

/* The event stays with the kernel, and its status is not final, until it is collected. */
struct wait_event wait_for_event(int tid, bool may_block);

/* A thread that has stopped for a signal or at a syscall must be resumed before the next wait, which would report it
 * again. Thus the kernel keeps the signal for it, and delivers it even if the tracer is killed. */
struct wait_event collect_event(struct wait_event event);

#endif
