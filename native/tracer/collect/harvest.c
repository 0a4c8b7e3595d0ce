#include "tracer/collect/harvest.h"

#include <string.h>

#include "common/memory.h"
#include "tracer/collect/stacks.h"

/* `count` of them, from `first` on. */
static struct counter *marks_from(struct marks *marks, size_t first, size_t count) {
    if (first + count > marks->room) {
        size_t room = 2 * (first + count);
        marks->list = reallocate(marks->list, room * sizeof *marks->list);
        memset(marks->list + marks->room, 0, (room - marks->room) * sizeof *marks->list);
        marks->room = room;
    }
    return &marks->list[first];
}

static struct counter *marks_of_slot(struct region *region, u32 slot) {
    return marks_from(&region->slot_marks, (size_t)slot * COUNTERS_PER_SLOT, COUNTERS_PER_SLOT);
}

/* A count falls by one when a call is taken back, which then starts again. So a mark only rises. */
static u64 advance_mark(u64 *mark, u64 count) {
    if (count <= *mark) {
        return 0;
    }
    u64 rise = count - *mark;
    *mark = count;
    return rise;
}

/* Threads may still be counting in it, so it is only read. A call is counted before its fallback, and read after. */
static struct counter rise_of(const struct counter *counter, struct counter *mark) {
    struct counter rise = {.fell_back = advance_mark(&mark->fell_back, LOAD(counter->fell_back))};
    rise.calls = advance_mark(&mark->calls, LOAD(counter->calls));
    return rise;
}

static bool is_zero(struct counter counter) {
    return counter.calls == 0 && counter.fell_back == 0;
}

/* Whether there was anything to take. */
static bool take_counter(struct harvest *harvest, struct region *region, u32 slot, struct count_key key) {
    u32 index = counter_index(key.function, COMMON_CLOCKS);
    if (key.has_clock) {
        index = counter_index(key.function, key.clock);
    }
    struct counter rise = rise_of(&region->arena->counters[slot][index], &marks_of_slot(region, slot)[index]);
    if (is_zero(rise)) {
        return false;
    }
    tally_add(&harvest->tally, key, rise.calls, rise.fell_back);
    return true;
}

static bool take_counters(struct harvest *harvest, struct region *region, u32 slot, int pid, int tid) {
    bool found_any = false;
    for (u32 function = 0; function < FUNCTION_COUNT; function++) {
        struct count_key key = {.kind = KIND_VDSO, .function = function, .abi = region->abi, .pid = pid, .tid = tid};
        key.executable = region->executable;
        /* First the counter that names no clock: the function takes none, or there was no room for a rare one. */
        found_any |= take_counter(harvest, region, slot, key);
        key.has_clock = true;
        for (i32 clock = 0; takes_clock(function) && clock < COMMON_CLOCKS; clock++) {
            key.clock = clock;
            found_any |= take_counter(harvest, region, slot, key);
        }
    }
    return found_any;
}

static bool is_scribbled(const struct region *region, u32 slot, struct slot_owner owner) {
    const struct slot *shared = &region->arena->slots[slot];
    bool is_switched_off = (region->arena->lifeline & TRACER_HAS_GONE) != 0;
    return !is_intact(region) || is_switched_off || shared->tid != (u32)owner.tid || shared->pid != (u32)owner.pid;
}

void tell_names(struct context *context, struct slot_owner owner) {
    if (has_mode(context, MODES_BY_OWNER) && owner.pid != 0) {
        struct program_message program = *owner.program;
        program.pid = owner.pid;
        link_tell(&context->link, MESSAGE_PROGRAM, &program, sizeof program);
    }
    if (has_mode(context, MODE_BY_THREAD) && owner.thread != NULL) {
        link_tell(&context->link, MESSAGE_THREAD, owner.thread, sizeof *owner.thread);
    }
}

void harvest_slot(struct harvest *harvest, struct region *region, u32 slot, struct slot_owner owner) {
    struct context *context = harvest->context;
    bool has_counts = false;
    if (is_scribbled(region, slot, owner)) {
        link_tell_trouble(&context->link, owner.program, (struct trouble){.problem = PROBLEM_SCRIBBLED});
    } else {
        has_counts = take_counters(harvest, region, slot, owner.pid, owner.tid);
        if (__atomic_exchange_n(&region->arena->calls_missed, 0, __ATOMIC_RELAXED) != 0) {
            link_tell_trouble(&context->link, &region->program, (struct trouble){.problem = PROBLEM_CALLS_MISSED});
        }
    }
    /* Python keeps each name that it is told, so only those that a row may need are told. */
    bool may_have_entries = region->arena->entries_used != 0 || region->arena->last_ticket != 0;
    if (has_counts || may_have_entries || context->settings.watches_syscalls) {
        tell_names(context, owner);
    }
}

void harvest_and_free_slot(struct harvest *harvest, struct region *region, u32 slot, struct slot_owner owner) {
    harvest_slot(harvest, region, slot, owner);
    memset(region->arena->counters[slot], 0, sizeof region->arena->counters[slot]);
    memset(marks_of_slot(region, slot), 0, sizeof region->arena->counters[slot]);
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

void set_caller(struct harvest *harvest, struct region *region, struct count_key *key, u32 caller) {
    if (!(caller & CALLER_IS_STACK)) {
        key->caller = caller;
    } else if (has_mode(harvest->context, MODE_CALLER)) {
        key->stack = tell_stack(harvest, region, caller & ~(u32)CALLER_IS_STACK);
    }
}

static u32 take_sum(u32 *sum) {
    return __atomic_exchange_n(sum, 0, __ATOMIC_RELAXED);
}

void harvest_timing(struct harvest *harvest, struct region *region) {
    struct hook_timing *timing = &region->arena->timing;
    harvest->timing.calls += take_sum(&timing->calls);
    harvest->timing.work_ns += take_sum(&timing->work_ns);
    harvest->timing.gaps += take_sum(&timing->gaps);
    harvest->timing.gap_ns += take_sum(&timing->gap_ns);
}

void harvest_region(struct harvest *harvest, struct region *region) {
    struct arena *arena = region->arena;
    if (is_intact(region)) {
        take_counters(harvest, region, 0, 0, 0);
        harvest_timing(harvest, region);
    }
    struct entry_table table = entry_table_of(arena, region->mode);
    for (u32 place = entries_in(region, table); place > 0; place--) {
        /* Its key is written before it first counts, and so is read after the counter. */
        struct entry entry;
        entry.counter = rise_of(&table.entries[place].counter, marks_from(&region->entry_marks, place, 1));
        entry.key = table.entries[place].key;
        if (entry.key.function >= FUNCTION_COUNT || is_zero(entry.counter)) {
            continue;
        }
        struct count_key key = key_of_call(KIND_VDSO, entry.key.function, entry.key.clock);
        key.abi = region->abi;
        key.executable = region->executable;
        key.pid = entry.key.pid;
        key.tid = entry.key.tid;
        set_caller(harvest, region, &key, entry.key.caller);
        if (entry.key.stack != 0 && has_mode(harvest->context, MODE_STACK)) {
            key.stack = tell_stack(harvest, region, entry.key.stack);
        }
        tally_add(&harvest->tally, key, entry.counter.calls, entry.counter.fell_back);
    }
}

void tell_counts(struct harvest *harvest) {
    struct tally *tally = &harvest->tally;
    for (const struct count_message *row = tally_next(tally, NULL); row != NULL; row = tally_next(tally, row)) {
        link_tell(&harvest->context->link, MESSAGE_COUNT, row, sizeof *row);
    }
    tally_clear(tally);
}
