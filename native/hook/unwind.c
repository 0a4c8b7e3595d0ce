#include "hook/unwind.h"

#include "hook/real.h"
#include "protocol/walk.h"

enum { SPINS_BETWEEN_LOOKS = 16 };

struct walk_inside {
    struct walk walk;
    struct hook_frame *frame;
    word safe_start; /* memory that lasts as long as this call */
    word safe_size;
    bool was_refused;
};

/* One turn of a wait for the tracer; false once it has answered nothing for too long. The start of the wait is
 * shared, as a signal makes a call start again. */
static bool wait_a_little(struct hook_frame *frame) {
    struct arena *arena = the_arena();
    u64 time = coarse_time(frame);
    if (time == 0 || !LOAD(arena->is_listening)) {
        return false;
    }
    time -= arena->slots[own_space()].clock_offset;
    u32 waiting_at = LOAD(arena->answers) + 1;
    if (LOAD(arena->waiting_at) != waiting_at) {
        arena->waiting_since = time;
        STORE(arena->waiting_at, waiting_at);
    }
    for (int spin = 0; spin < SPINS_BETWEEN_LOOKS; spin++) {
        relax();
    }
    i64 waited = (i64)(time - arena->waiting_since);
    if (arena->is_patient) {
        return waited < (i64)PATIENCE;
    }
    return waited < (i64)ATTACHED_PATIENCE;
}

static __attribute__((noinline)) bool await_answer(struct walk *walk, struct rule *rule) {
    while (LOAD(rule->state) != RULE_STATE_ANSWERED) {
        if (!wait_a_little(((struct walk_inside *)walk)->frame)) {
            return false;
        }
    }
    return true;
}

static __attribute__((noinline)) bool has_been_readable(struct walk *walk, word page) {
    struct rule *rule = rule_for(walk->arena, RULE_TOPIC_PAGE, page, 0, walk->tid);
    return rule != NULL && await_answer(walk, rule) && rule->page_is_readable;
}

/* Beyond the thread's own stack, a word is read only if the frame is vouched for. As rules can be wrong, the tracer
 * must have read its page too. */
ALWAYS_INLINE bool read_stack_word(struct walk *walk, word address, bool is_vouched_for, word *value) {
    struct walk_inside *inside = (struct walk_inside *)walk;
    if (address % sizeof(word) != 0) {
        return false;
    }
    if (address - inside->safe_start >= inside->safe_size &&
        !(is_vouched_for && has_been_readable(walk, page_of(address)))) {
        inside->was_refused = true;
        return false;
    }
    *value = *(const word *)address;
    return true;
}

ALWAYS_INLINE u32 read_lasting_u32(struct walk *walk, word address) {
    typedef u32 unaligned_u32 __attribute__((aligned(1)));
    (void)walk;
    return *(const volatile unaligned_u32 *)address;
}

ALWAYS_INLINE word without_signature(const struct walk *walk, word address) {
    (void)walk;
    return strip_signature(address);
}

/* The page that the call has just pushed to is safe, and so is all above it of the thread's own stack. */
ALWAYS_INLINE void begin_walk(struct walk_inside *inside, struct hook_frame *frame, struct identity self) {
    struct arena *arena = the_arena();
    const struct slot *slot = &arena->slots[self.slot];
    word stack_pointer = caller_stack_of(frame);
    inside->frame = frame;
    inside->was_refused = false;
    inside->safe_start = page_of(stack_pointer - sizeof(word));
    inside->safe_size = SMALLEST_PAGE;
    /* 32-bit code may read it in halves, but while the thread runs only the lower one changes. */
    u64 own_stack = *(const volatile u64 *)&slot->own_stack;
    if (own_stack_bottom(own_stack) <= inside->safe_start &&
        inside->safe_start + SMALLEST_PAGE < own_stack_top(own_stack)) {
        inside->safe_size = own_stack_top(own_stack) - inside->safe_start;
    }

    struct walk *walk = &inside->walk;
    walk->arena = arena;
    walk->space = own_space();
    walk->tid = slot->tid;
    if (walk->tid == 0) {
        walk->tid = slot->pid;
    }
    walk->address = strip_signature(return_address_of(frame));
    walk->link = 0;
    walk->bases[BASE_STACK_POINTER] = stack_pointer;
    walk->bases[BASE_FRAME_POINTER] = frame_pointer_of(frame);
    walk->bases[BASE_CFA] = 0;
    walk->will_return = true;
}

/* `otherwise` is what the hook has found by itself. An errand that is given up needs no undoing. */
static __attribute__((noinline)) u32 have_tracer_walk(const struct walk_inside *inside, u32 slot, u32 otherwise) {
    struct arena *arena = inside->walk.arena;
    u32 number = __atomic_add_fetch(&arena->errands_asked, 1, __ATOMIC_RELAXED);
    struct errand *errand = &arena->rule_table.errands[number % ERRAND_ROOM];
    errand->tid = inside->walk.tid;
    errand->slot = (u16)slot;
    errand->space = (u16)own_space();
    errand->word_size = sizeof(word);
    errand->return_address = strip_signature(return_address_of(inside->frame));
    errand->stack_pointer = caller_stack_of(inside->frame);
    errand->frame_pointer = frame_pointer_of(inside->frame);
    STORE(errand->asked, number);
    while (LOAD(errand->answered) != number) {
        if (LOAD(errand->asked) != number || !wait_a_little(inside->frame)) {
            return otherwise;
        }
    }
    u32 answer = LOAD(errand->answer);
    bool is_overtaken = LOAD(arena->errands_asked) - number >= ERRAND_ROOM;
    if (is_overtaken) {
        return otherwise;
    }
    return answer;
}

u32 find_caller(struct hook_frame *frame, struct identity self) {
    struct walk_inside inside;
    begin_walk(&inside, frame, self);
    u32 caller = walk_to_caller(&inside.walk, STEP_IS_WRAPPER);
    if (inside.was_refused) {
        return have_tracer_walk(&inside, self.slot, caller);
    }
    return caller;
}

u32 take_stack(struct hook_frame *frame, struct identity self) {
    struct walk_inside inside;
    begin_walk(&inside, frame, self);
    u32 node = walk_whole_stack(&inside.walk);
    if (inside.was_refused) {
        return have_tracer_walk(&inside, self.slot, node);
    }
    return node;
}
