/* Move counts from the arenas into the tally, and from there to Python. The main thread owns all of this. */
#ifndef COLLECT_HARVEST_H
#define COLLECT_HARVEST_H

#include "tracer/collect/executables.h"
#include "tracer/collect/region.h"
#include "tracer/collect/tally.h"

struct harvest {
    struct context *context;
    struct executables executables;
    struct tally tally;
    u32 stacks_told;
    struct timing_totals timing;
};

struct slot_owner {
    const struct program_message *program;
    const struct thread_message *thread; /* its name; NULL if that has not been read */
    int pid;                             /* as the slot should have them: 0 where the calls cannot be told apart */
    int tid;
};

/* What it has counted since the last time. Its thread may be running. */
void harvest_slot(struct harvest *harvest, struct region *region, u32 slot, struct slot_owner owner);

/* Once its thread or address space has ended, or is no longer traced. */
void harvest_and_free_slot(struct harvest *harvest, struct region *region, u32 slot, struct slot_owner owner);

/* The same for all that is in no slot. */
void harvest_region(struct harvest *harvest, struct region *region);

/* A part of that. Its sums have 32 bits, so it must be taken every few seconds. */
void harvest_timing(struct harvest *harvest, struct region *region);

/* Those that the mode's rows show. A harvest tells them itself. */
void tell_names(struct context *context, struct slot_owner owner);

/* Tell Python a stack's frames, once. Returns the number by which a count names it. */
u32 tell_stack(struct harvest *harvest, struct region *region, u32 node);

/* The tally is empty afterwards. */
void tell_counts(struct harvest *harvest);

/* A caller that is several frames goes into the key as a stack. */
void set_caller(struct harvest *harvest, struct region *region, struct count_key *key, u32 caller);

#endif
