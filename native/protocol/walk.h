/* Walk a stack by the arena's rules. The hook does so from inside, as far as that is safe, and the tracer from outside.
 * Whoever includes this defines the functions that it declares. */
#ifndef PROTOCOL_WALK_H
#define PROTOCOL_WALK_H

#include "protocol/tables.h"

struct walk {
    struct arena *arena;
    u32 space;    /* its slot */
    u32 tid;      /* a thread of that address space */
    word address; /* where the frame goes on: a return address */
    word link;    /* aarch64's link register, as long as it holds the next return address; else 0 */
    word bases[BASE_COUNT];
    u32 flags_seen;    /* of all its steps so far */
    bool is_cut_short; /* a later walk, or one from outside, might get further */
    bool will_return;  /* only wrappers lie inside this frame, so the program is about to use it */
};

/* False if there is no answer yet. */
static bool await_answer(struct walk *walk, struct rule *rule);

/* `is_vouched_for` says that the address is in a frame that is surely alive, if the rules are right. */
static bool read_stack_word(struct walk *walk, word address, bool is_vouched_for, word *value);

/* Only for code that is about to run, and so cannot have gone. */
static u32 read_lasting_u32(struct walk *walk, word address);

static u32 read_loader_count(struct walk *walk, word address);

/* A return address without what pointer authentication has added. */
static word without_signature(const struct walk *walk, word address);

/* A number for the set of libraries that the address space has now. */
static inline u32 view_of_libraries(struct walk *walk, word loader_count_address) {
    struct slot *space = &walk->arena->slots[walk->space % SLOT_ROOM];
    u32 loads = read_loader_count(walk, loader_count_address);
    if (LOAD(space->loads_seen) != loads) {
        u32 number = __atomic_add_fetch(&walk->arena->views_used, 1, __ATOMIC_RELAXED);
        struct library_view *view = &walk->arena->rule_table.views[number % VIEW_ROOM];
        view->loader_count_address = loader_count_address;
        view->loads = loads;
        view->number = number;
        space->view = number;
        STORE(space->loads_seen, loads);
    }
    return space->view;
}

ALWAYS_INLINE const struct step *answered_step(struct walk *walk, u32 view) {
    struct rule *rule = rule_for(walk->arena, RULE_TOPIC_RETURN_ADDRESS, walk->address, view, walk->tid);
    if (rule == NULL || (LOAD(rule->state) != RULE_STATE_ANSWERED && !await_answer(walk, rule))) {
        return NULL;
    }
    return &rule->step;
}

/* Code can be replaced by other code at the same address. The loader's count tells of libraries. Where there is none,
 * the code itself tells, but only code that is about to run may be read. */
ALWAYS_INLINE const struct step *find_step(struct walk *walk) {
    const struct step *step = answered_step(walk, 0);
    if (step != NULL && step->loader_count_address != 0) {
        step = answered_step(walk, view_of_libraries(walk, step->loader_count_address));
    }
    if (step != NULL && (step->flags & STEP_HAS_CODE) && walk->will_return) {
        u32 code = read_lasting_u32(walk, walk->address - sizeof code);
        if (code != step->code) {
            step = answered_step(walk, code | VIEW_IS_OF_CODE);
        }
    }
    if (step != NULL) {
        walk->flags_seen |= step->flags;
    }
    return step;
}

static inline word address_of(const struct walk *walk, struct place place) {
    return walk->bases[place.base % BASE_COUNT] + place.offset;
}

/* The frame with which a stack ends, if the walk can go no further. */
static inline u32 reason_for_end(const struct walk *walk) {
    if (walk->is_cut_short) {
        return FRAME_CUT_SHORT;
    }
    return FRAME_LOST;
}

/* Go on to the caller's frame. False if there is none, or it cannot be found. */
ALWAYS_INLINE bool take_step(struct walk *walk, const struct step *step) {
    u32 flags = step->flags;
    if (flags & (STEP_IS_UNKNOWN | STEP_IS_OUTERMOST)) {
        return false;
    }
    walk->will_return = walk->will_return && (flags & STEP_IS_WRAPPER);
    bool is_vouched_for = walk->will_return || (flags & STEP_IS_GO);
    word cfa = address_of(walk, step->cfa);
    if ((flags & STEP_CFA_IS_STORED) && !read_stack_word(walk, cfa, is_vouched_for, &cfa)) {
        return false;
    }
    walk->bases[BASE_CFA] = cfa;
    word next = walk->link;
    if (!(flags & STEP_RETURNS_BY_LINK) &&
        !read_stack_word(walk, address_of(walk, step->return_address), is_vouched_for, &next)) {
        return false;
    }
    if ((flags & STEP_FRAME_POINTER_IS_SAVED) && !read_stack_word(walk, address_of(walk, step->frame_pointer),
                                                                  is_vouched_for, &walk->bases[BASE_FRAME_POINTER])) {
        return false;
    }
    walk->bases[BASE_STACK_POINTER] = cfa;
    walk->link = 0;
    walk->address = without_signature(walk, next);
    /* A rule is for the byte before its address, but a signal's frame holds the instruction that is yet to run. */
    if (flags & STEP_IS_SIGNAL_FRAME) {
        walk->address++;
    }
    return next != 0;
}

#endif
