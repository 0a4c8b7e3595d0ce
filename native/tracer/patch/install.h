/* Put the hook into an address space whose threads are all stopped. The main thread owns the patcher. */
#ifndef PATCH_INSTALL_H
#define PATCH_INSTALL_H

#include "tracer/collect/region.h"
#include "tracer/patch/guard.h"
#include "tracer/patch/leftovers.h"
#include "tracer/patch/placement.h"

struct patcher {
    struct context *context;
    struct plans plans;
    struct guard guard;
    const struct plan *last_told;
};

struct install_request {
    struct tracee *tracee;      /* makes the set-up's syscalls */
    struct thread_list threads; /* those that have already run, as on an attach */
    int pid;                    /* whose address space it is: the tracee may be a vfork's child */
    bool can_try_again;
};

/* With a problem, `region` is NULL. */
struct installed_hook {
    struct trouble trouble;
    bool should_try_again; /* the threads are at a bad place just now */
    struct placement placement;
    struct region *region; /* the caller's, to release */
    u32 slot;              /* the address space's */
    u32 covered;           /* a bit for each function whose fallbacks the hook sees */
    word earlier_code;     /* of a killed tracer's hook that may still be in use, and whose thunks ours replace; or 0 */
    bool must_keep_thunks; /* a thread may come to them at any time, even after we have gone */
};

struct patcher new_patcher(struct context *context, long ptrace_options);

/* Planning takes a while, so this is done before a running process is stopped. */
void plan_ahead(struct patcher *patcher, int tid);

struct installed_hook install_hook(struct patcher *patcher, const struct install_request *request);

/* Tell the hook in a forked child which address space it now is. False if the child is not dumpable. */
bool renumber_space(int tid, struct installed_hook *hook);

#endif
