/* Whether what a killed tracer has left in a process is still in use. All the threads are stopped.
 *
 * While no tracer was there, a signal handler may have interrupted a thunk and switched to another context. That one is
 * on no thread's stack, and may go on at any time. So its code can be removed only if nothing in memory points there.
 */
#ifndef PATCH_LEFTOVERS_H
#define PATCH_LEFTOVERS_H

#include "tracer/patch/survey.h"

struct thread_list {
    const int *tids;
    size_t count;
};

enum use {
    USE_NONE,
    USE_BY_CALL, /* a call is under way there, and is likely to end soon */
    USE_MAY_BE_PARKED,
};

/* Of the thunks, and of the hooks that they have led to. */
enum use use_of_earlier_hooks(int tid, const struct survey *survey, struct thread_list threads);

/* Of the stub of an injection that was cut short. */
enum use use_of_abandoned_stub(int tid, const struct survey *survey, struct thread_list threads);

#endif
