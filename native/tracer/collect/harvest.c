#include "tracer/collect/harvest.h"

#include <string.h>

#include "tracer/base/memory.h"
#include "tracer/collect/stacks.h"

static bool is_zero(struct counter counter) {
    return counter.calls == 0 && counter.fell_back == 0;
}

/* Whether there was anything to take. */
static bool take_counter(struct harvest *harvest, struct counter *counter, struct count_key key) {
    struct counter taken = *counter;
    if (is_zero(taken)) {
        return false;
    }
    tally_add(&harvest->tally, key, taken.calls, taken.fell_back);
    *counter = (struct counter){0};
    return true;
}

static bool take_counters(struct harvest *harvest, struct counter counters[COUNTERS_PER_SLOT], int pid, int tid) {
    bool found_any = false;
    for (u32 function = 0; function < FUNCTION_COUNT; function++) {
        struct count_key key = {.kind = KIND_VDSO, .function = function, .pid = pid, .tid = tid};
        /* First the counter that names no clock: the function takes none, or there was no room for a rare one. */
        found_any |= take_counter(harvest, &counters[counter_index(function, COMMON_CLOCKS)], key);
        key.has_clock = true;
        for (i32 clock = 0; takes_clock(function) && clock < COMMON_CLOCKS; clock++) {
            key.clock = clock;
            found_any |= take_counter(harvest, &counters[counter_index(function, clock)], key);
        }
    }
    return found_any;
}

void harvest_slot(struct harvest *harvest, struct region *region, u32 slot, struct slot_owner owner) {
    struct context *context = harvest->context;
    struct arena *arena = region->arena;
    const struct slot *shared = &arena->slots[slot];
    if (!is_intact(region) || shared->tid != (u32)owner.tid || shared->pid != (u32)owner.pid) {
        link_tell_trouble(&context->link, owner.program, (struct trouble){.problem = PROBLEM_SCRIBBLED});
        memset(arena->counters[slot], 0, sizeof arena->counters[slot]);
    }
    bool has_counts = take_counters(harvest, arena->counters[slot], owner.pid, owner.tid);
    /* Python keeps a name for each process that it is told of, so only those that a row may need are told. */
    bool may_have_other_counts =
        arena->entries_used != 0 || context->settings.watches_syscalls || context->settings.hides_vdso;
    if ((has_counts || may_have_other_counts) && has_mode(context, MODES_BY_OWNER) && owner.pid != 0) {
        struct program_message program = *owner.program;
        program.pid = owner.pid;
        link_tell(&context->link, MESSAGE_PROGRAM, &program, sizeof program);
    }
    free_counter_slot(region, slot);
}

/* The last entry in use. */
static u32 entries_in(const struct region *region, struct entry_table table) {
    if (!is_intact(region)) {
        return 0;
    }
    u32 used = LOAD(region->arena->entries_used);
    if (used >= table.room) {
        return table.room - 1;
    }
    return used;
}

u32 tell_stack(struct harvest *harvest, struct region *region, u32 node) {
    if (region->told_stacks == NULL) {
        region->told_stacks = allocate(NODE_ROOM * sizeof *region->told_stacks);
    }
    u32 *number = &region->told_stacks[node % NODE_ROOM];
    if (*number != 0) {
        return *number;
    }
    struct stack stack;
    read_stack(region->arena, node, &stack);
    harvest->stacks_told++;
    *number = harvest->stacks_told;
    struct {
        struct stack_message head;
        u32 frames[LENGTH_OF(stack.frames)];
    } message = {.head.stack = harvest->stacks_told};
    size_t frames_size = stack.depth * sizeof(u32);
    memcpy(message.frames, stack.frames, frames_size);
    link_tell(&harvest->context->link, MESSAGE_STACK, &message, sizeof message.head + frames_size);
    return harvest->stacks_told;
}

void harvest_region(struct harvest *harvest, struct region *region) {
    struct arena *arena = region->arena;
    if (is_intact(region)) {
        take_counters(harvest, arena->counters[0], 0, 0);
    }
    struct entry_table table = entry_table_of(arena, harvest->context->settings.mode);
    for (u32 place = entries_in(region, table); place > 0; place--) {
        struct entry entry = table.entries[place];
        if (entry.key.function >= FUNCTION_COUNT || is_zero(entry.counter)) {
            continue;
        }
        struct count_key key = key_of_call(KIND_VDSO, entry.key.function, entry.key.clock);
        key.pid = entry.key.pid;
        key.tid = entry.key.tid;
        key.caller = entry.key.caller;
        if (entry.key.stack != 0 && has_mode(harvest->context, MODE_STACK)) {
            key.stack = tell_stack(harvest, region, entry.key.stack);
        }
        tally_add(&harvest->tally, key, entry.counter.calls, entry.counter.fell_back);
    }
}

u64 calls_waiting_in(const struct harvest *harvest, const struct region *region) {
    u64 calls = 0;
    for (u32 slot = 0; slot < region->slots_used; slot++) {
        for (u32 index = 0; index < COUNTERS_PER_SLOT; index++) {
            calls += region->arena->counters[slot][index].calls;
        }
    }
    struct entry_table table = entry_table_of(region->arena, harvest->context->settings.mode);
    for (u32 place = entries_in(region, table); place > 0; place--) {
        calls += table.entries[place].counter.calls;
    }
    return calls;
}

void tell_counts(const struct harvest *harvest) {
    const struct tally *tally = &harvest->tally;
    for (const struct count_message *row = tally_next(tally, NULL); row != NULL; row = tally_next(tally, row)) {
        if (row->calls != 0) {
            link_tell(&harvest->context->link, MESSAGE_COUNT, row, sizeof *row);
        }
    }
}
