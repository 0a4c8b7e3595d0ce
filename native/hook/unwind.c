#include "hook/unwind.h"

#include "hook/cpython.h"
#include "protocol/callers.h"

ALWAYS_INLINE void begin_walk(struct walk_inside *inside, struct hook_frame *frame, u32 own_slot) {
    const struct slot *slot = &the_arena()->slots[own_slot];
    inside->frame = frame;
    inside->needs_tracer = false;
    inside->safe_start = safe_stack_start(frame);
    inside->safe_size = safe_stack_size(frame, slot);
    start_at_call(&inside->walk, frame, slot);
}

/* `otherwise` is what the hook has found by itself. A walk request that is given up needs no undoing. */
static __attribute__((noinline)) u32 have_tracer_walk(const struct walk_inside *inside, u32 slot, u32 otherwise) {
    struct arena *arena = inside->walk.arena;
    u32 number = __atomic_add_fetch(&arena->walks_requested, 1, __ATOMIC_RELAXED);
    struct walk_request *request = &arena->rule_table.walk_requests[number % WALK_REQUEST_ROOM];
    request->tid = inside->walk.tid;
    request->slot = (u16)slot;
    request->space = (u16)own_space();
    request->word_size = sizeof(word);
    request->return_address = strip_signature(return_address_of(inside->frame));
    request->stack_pointer = caller_stack_of(inside->frame);
    request->frame_pointer = frame_pointer_of(inside->frame);
    request->thread_pointer = thread_pointer();
    /* Such frames show that libc has set the thread up. */
    if (request->thread_pointer == 0 && (inside->walk.flags_seen & STEP_MAY_SERVE_SCRIPT)) {
        request->thread_pointer = thread_pointer_under_libc();
    }
    STORE(request->asked, number);
    if (!wait_for_walk(inside->frame, request, number)) {
        return otherwise;
    }
    u32 answer = LOAD(request->answer);
    bool is_overtaken = LOAD(arena->walks_requested) - number >= WALK_REQUEST_ROOM;
    if (is_overtaken) {
        return otherwise;
    }
    return answer;
}

u32 find_caller(struct hook_frame *frame, u32 slot) {
    struct walk_inside inside;
    begin_walk(&inside, frame, slot);
    u32 caller = walk_to_caller(&inside.walk, STEP_IS_WRAPPER);
    if (inside.needs_tracer) {
        return have_tracer_walk(&inside, slot, caller);
    }
    return caller;
}

u32 find_python_caller(struct hook_frame *frame, u32 slot, const struct step *step) {
    struct walk_inside inside;
    begin_walk(&inside, frame, slot);
    inside.walk.flags_seen = step->flags;
    u32 caller = python_caller(&inside.walk, step->interpreter);
    if (caller == FRAME_NONE) {
        caller = step->frame;
    }
    if (inside.needs_tracer) {
        return have_tracer_walk(&inside, slot, caller);
    }
    return caller;
}

u32 take_stack(struct hook_frame *frame, u32 slot) {
    struct walk_inside inside;
    begin_walk(&inside, frame, slot);
    u32 node = walk_whole_stack(&inside.walk);
    if (inside.needs_tracer) {
        return have_tracer_walk(&inside, slot, node);
    }
    return node;
}
