/* The tracer's end of an arena: its mapping, and which of its slots are taken.
 *
 * The main thread makes a region and owns its slots. The log's thread holds it until it has read the last record, so
 * the mapping goes with whichever holder lets go last. */
#ifndef COLLECT_REGION_H
#define COLLECT_REGION_H

#include "protocol/arena.h"
#include "tracer/base/context.h"

/* How much of each counter has been harvested. The list grows as far as it is used. */
struct marks {
    struct counter *list;
    size_t room;
};

struct region {
    struct arena *arena;
    size_t size;
    u32 mode;          /* the session's, and perhaps MODE_COMPACT */
    word remote_arena; /* where the processes have it, and their copies for walk requests */
    word remote_copies;
    size_t copies_size;
    u32 serial;
    int holders;                    /* atomic */
    bool is_closed;                 /* atomic: no address space uses it any more, so no record will come */
    bool outlives_trace;            /* a process has had to keep its mapping at the detach */
    struct program_message program; /* the first that used it */

    /* The main thread's. The arena has copies, but the program can overwrite those. */
    int spaces;
    enum abi abi;
    u32 executable; /* an exec makes a new arena, so all its processes run the same file */
    struct live_settings live;
    u32 slot_room;
    struct marks slot_marks;
    struct marks entry_marks;
    u32 *told_stacks; /* by node: the number under which Python knows it. NULL until one is told */
    u32 slots_used;
    bool is_taken[SLOT_ROOM];
    struct region *next_open;
};

/* Size and map the memfd that a task has just made, once it is proved to be that. The hook's private memory follows the
 * arena in it. NULL, with errno, on failure. */
struct region *open_shared_region(const struct context *context, int tid, int remote_memfd, size_t threads,
                                  size_t private_size);

/* For events of processes that have no hook. NULL on failure. */
struct region *open_private_region(const struct context *context);

void hold_region(struct region *region);
void release_region(struct region *region);

/* Its processes may run on without us: they must no longer wait for the log, or trust the CPU's counter. */
void reset_live_settings(struct region *region);

/* 0 if all are taken. `space` is 0 for an address space's own slot. */
u32 assign_counter_slot(struct region *region, u32 space, int pid, int tid);
void free_counter_slot(struct region *region, u32 slot);

/* False if the program has overwritten its start. */
bool is_intact(const struct region *region);

#endif
