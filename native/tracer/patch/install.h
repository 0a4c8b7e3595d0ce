/* Put the hook into an address space whose threads are all stopped. The main thread owns the patcher. */
#ifndef PATCH_INSTALL_H
#define PATCH_INSTALL_H

#include "tracer/collect/region.h"
#include "tracer/patch/guard.h"
#include "tracer/patch/plans.h"
#include "tracer/patch/restore.h"

struct patcher {
    struct context *context;
    struct plans plans;
    struct guard guard;
    const struct plan *last_told;
};

struct install_request {
    struct tracee *tracee; /* makes the set-up's syscalls */
    const int *tids;       /* the threads that have already run, as on an attach */
    size_t tid_count;
};

/* With a problem, what follows it is empty. */
struct installed_hook {
    struct trouble trouble;
    struct placement placement;
    struct region *region; /* the caller's, to release */
    u32 slot;              /* the address space's */
    u32 covered;           /* a bit for each function whose fallbacks the hook sees */
};

struct patcher new_patcher(struct context *context, long ptrace_options);

/* Planning takes a while, so this is done before a running process is stopped. */
void plan_ahead(struct patcher *patcher, int tid);

struct installed_hook install_hook(struct patcher *patcher, const struct install_request *request);

/* Tell the hook in a forked child which address space it now is. False if the child is not dumpable. */
bool renumber_space(int tid, const struct placement *placement, u32 slot);

#endif
