#include "hook/unwind.h"

#include "hook/real.h"
#include "hook/stack.h"
#include "hook/walk_start.h"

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
    (void)walk;
    return lasting_u32_at(address);
}

ALWAYS_INLINE word without_signature(const struct walk *walk, word address) {
    (void)walk;
    return strip_signature(address);
}

ALWAYS_INLINE void begin_walk(struct walk_inside *inside, struct hook_frame *frame, u32 own_slot) {
    const struct slot *slot = &the_arena()->slots[own_slot];
    inside->frame = frame;
    inside->was_refused = false;
    inside->safe_start = safe_stack_start(frame);
    inside->safe_size = safe_stack_size(frame, slot);
    start_at_call(&inside->walk, frame, slot);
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

u32 find_caller(struct hook_frame *frame, u32 slot) {
    struct walk_inside inside;
    begin_walk(&inside, frame, slot);
    u32 caller = walk_to_caller(&inside.walk, STEP_IS_WRAPPER);
    if (inside.was_refused) {
        return have_tracer_walk(&inside, slot, caller);
    }
    return caller;
}

u32 take_stack(struct hook_frame *frame, u32 slot) {
    struct walk_inside inside;
    begin_walk(&inside, frame, slot);
    u32 node = walk_whole_stack(&inside.walk);
    if (inside.was_refused) {
        return have_tracer_walk(&inside, slot, node);
    }
    return node;
}
