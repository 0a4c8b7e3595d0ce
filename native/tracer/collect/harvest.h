/* Move counts from the arenas into the tally, and from there to Python. The main thread owns all of this. */
#ifndef COLLECT_HARVEST_H
#define COLLECT_HARVEST_H

#include "tracer/collect/region.h"
#include "tracer/collect/tally.h"

struct harvest {
    struct context *context;
    struct tally tally;
    u32 stacks_told;
};

struct slot_owner {
    const struct program_message *program;
    int pid; /* as the slot should have them: 0 where the calls cannot be told apart */
    int tid;
};

/* Once its thread or address space has ended, or is no longer traced. The slot is free afterwards. */
void harvest_slot(struct harvest *harvest, struct region *region, u32 slot, struct slot_owner owner);

/* All that is in no slot, once no address space uses the region. */
void harvest_region(struct harvest *harvest, struct region *region);

/* Tell Python a stack's frames, once. Returns the number by which a count names it. */
u32 tell_stack(struct harvest *harvest, struct region *region, u32 node);

/* What the region holds that has not been harvested. It goes on changing meanwhile. */
u64 calls_waiting_in(const struct harvest *harvest, const struct region *region);

void tell_counts(const struct harvest *harvest);

#endif
