#include "hook/request.h"

#include "hook/copy.h"
#include "hook/patience.h"

/* NULL if there is no room. The lowest free place is taken, so that few pages of the copies are ever touched. */
static struct walk_request *claim_request(struct arena *arena, struct hook_frame *frame, u32 room) {
    struct request_table *table = &arena->request_table;
    for (u32 place = 0; place < room; place++) {
        if (LOAD(table->tickets[place]) != 0) {
            continue;
        }
        frame->request_ticket = __atomic_add_fetch(&arena->last_ticket, 2, __ATOMIC_RELAXED) | 1; /* never 0 */
        frame->request_place = place;
        STORE(progress_of(frame)->stage, STAGE_REQUESTING);
        if (SWAP_IF(table->tickets[place], 0, frame->request_ticket)) {
            return &table->requests[place];
        }
    }
    return NULL;
}

static void describe_call(struct walk_request *request, const struct walk_inside *inside, u32 slot) {
    const struct hook_frame *frame = inside->frame;
    request->node = 0;
    request->hold = HOLD_IS_POSSIBLE;
    request->is_overdue = false;
    request->fell_back = progress_of(frame)->fell_back;
    request->pid = the_arena()->slots[slot].pid;
    request->tid = inside->walk.tid;
    request->slot = (u16)slot;
    request->space = (u16)own_space();
    request->word_size = sizeof(word);
    request->return_address = strip_signature(return_address_of(frame));
    request->stack_pointer = caller_stack_of(frame);
    request->frame_pointer = frame_pointer_of(frame);
    request->thread_pointer = thread_pointer();
    /* Such frames show that libc has set the thread up. */
    if (request->thread_pointer == 0 && (inside->walk.flags_seen & STEP_MAY_SERVE_SCRIPT)) {
        request->thread_pointer = thread_pointer_under_libc();
    }
}

static void submit(struct arena *arena, struct walk_request *request, enum request_state state) {
    STORE(request->state, state);
    __atomic_add_fetch(&arena->requests_made, 1, __ATOMIC_RELEASE);
}

/* A copy holds only what the hook may read itself. So it is of use only if an answer was missing, or if the tracer may
 * find that more of the thread's own stack is safe. */
static bool is_worth_deferring(const struct walk_inside *inside, const struct slot *slot) {
    u64 own_stack = slot->own_stack;
    word stack_pointer = caller_stack_of(inside->frame);
    bool may_grow = stack_pointer < own_stack_bottom(own_stack) && may_be_on_own_stack(own_stack, stack_pointer);
    return inside->is_early || may_grow;
}

/* A record names its stack by a node, so it gets one that the tracer will fill in. 0 if there is no room. */
static u32 awaited_node(struct arena *arena) {
    u32 place = take_place(&arena->nodes_used, NODE_ROOM);
    if (place != 0) {
        STORE(arena->node_table.nodes[place].frame, FRAME_IS_AWAITED);
    }
    return place;
}

static u32 defer(struct arena *arena, struct walk_request *request, const struct walk_inside *inside, u32 slot) {
    u32 stand_in = ANSWER_IS_DEFERRED | inside->frame->request_place;
    if (in_mode(MODE_LOG)) {
        stand_in = awaited_node(arena);
        request->node = stand_in;
    }
    copy_for_tracer(inside, slot);
    submit(arena, request, REQUEST_IS_DEFERRED);
    return stand_in;
}

u32 request_walk(const struct walk_inside *inside, u32 slot, u32 found) {
    struct arena *arena = the_arena();
    bool waits = may_wait(arena, &arena->slots[slot]);
    bool may_defer = is_worth_deferring(inside, &arena->slots[slot]);
    struct walk_request *request = NULL;
    u32 copy_size = size_of_copy(config.settings.mode);
    u32 places_with_copies = (u32)config.settings.copies_size / copy_size;
    if (waits) {
        request = claim_request(arena, inside->frame, COPIES_SIZE / copy_size);
    } else if (may_defer) {
        request = claim_request(arena, inside->frame, places_with_copies);
    }
    if (request == NULL) {
        return found;
    }
    describe_call(request, inside, slot);
    request->found = found;
    if (waits) {
        submit(arena, request, REQUEST_IS_AWAITED);
        if (wait_for_answer(inside->frame, request)) {
            found = request->answer & ~(u32)ANSWER_IS_DEFERRED;
            may_defer = false;
        }
    }
    if (may_defer && inside->frame->request_place < places_with_copies) {
        return defer(arena, request, inside, slot);
    }
    free_request(&arena->request_table, inside->frame->request_place);
    return found;
}
