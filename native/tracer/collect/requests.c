#include "tracer/collect/requests.h"

#include "protocol/tables.h"

u32 request_room(const struct region *region) {
    return COPIES_SIZE / size_of_copy(region->mode);
}

bool is_complete(const struct region *region, const struct walk_request *request) {
    const struct counter *counter = &request->entry.counter;
    return (region->mode & MODE_LOG) || (LOAD(counter->calls) != 0 && LOAD(counter->fell_back) == request->fell_back);
}

/* The log's thread waits for the frame, so that comes last. */
static void fill_in_node(struct arena *arena, u32 awaited, u32 answer) {
    struct node *nodes = arena->node_table.nodes;
    struct node found = nodes[answer % NODE_ROOM];
    if (answer == 0 || found.frame == FRAME_IS_AWAITED) {
        found = (struct node){.frame = FRAME_CUT_SHORT};
    }
    nodes[awaited % NODE_ROOM].inner = found.inner;
    STORE(nodes[awaited % NODE_ROOM].frame, found.frame);
}

static void move_to_entry(struct region *region, const struct entry *in_request, u32 answer) {
    struct entry counted = *in_request;
    struct arena *arena = region->arena;
    if (counted.key.function >= FUNCTION_COUNT || counted.counter.calls == 0) {
        return;
    }
    counted.key.slot = ANY_SLOT;
    if (region->mode & MODE_STACK) {
        counted.key.stack = answer;
    } else {
        counted.key.caller = answer;
    }
    struct entry_table table = entry_table_of(arena, region->mode);
    struct entry *entry = entry_in(arena, table, &counted.key, table.room);
    struct counter *counter = &arena->counters[0][counter_index(counted.key.function, counted.key.clock)];
    if (entry != NULL) {
        counter = &entry->counter;
    }
    __atomic_add_fetch(&counter->calls, counted.counter.calls, __ATOMIC_RELEASE);
    __atomic_add_fetch(&counter->fell_back, counted.counter.fell_back, __ATOMIC_RELEASE);
}

void settle_request(struct region *region, u32 place, u32 answer) {
    struct request_table *table = &region->arena->request_table;
    const struct walk_request *request = &table->requests[place];
    if (!(region->mode & MODE_LOG)) {
        move_to_entry(region, &request->entry, answer);
    } else if (request->node != 0) {
        fill_in_node(region->arena, request->node, answer);
    }
    free_request(table, place);
}
