#include "hook/unwind.h"

#include "hook/questions.h"
#include "hook/tables.h"

struct walk {
    struct arena *arena;
    u32 tid;
    word return_address;
    word bases[BASE_COUNT];
    word readable_page; /* the last one that was read */
};

static word page_of(word address) {
    return address & ~(word)(SMALLEST_PAGE - 1);
}

ALWAYS_INLINE void begin_walk(struct walk *walk, struct arena *arena, const struct saved *saved, u32 tid) {
    walk->arena = arena;
    walk->tid = tid;
    walk->return_address = without_signature(return_address_of(saved));
    walk->bases[BASE_STACK_POINTER] = caller_stack_of(saved);
    walk->bases[BASE_FRAME_POINTER] = frame_pointer_of(saved);
    walk->bases[BASE_CFA] = 0;
    walk->readable_page = page_of((word)saved->above - sizeof(word));
}

/* Unwind tables can be wrong, so a page is read only once the tracer has read it. */
ALWAYS_INLINE bool read_word(struct walk *walk, word address, word *value) {
    if (address % sizeof(word) != 0) {
        return false;
    }
    if (page_of(address) != walk->readable_page) {
        if (!is_page_readable(walk->arena, page_of(address), walk->tid)) {
            return false;
        }
        walk->readable_page = page_of(address);
    }
    *value = *(const word *)address;
    return true;
}

static word address_of(const struct walk *walk, struct place place) {
    return walk->bases[place.base % BASE_COUNT] + place.offset;
}

/* Go on to the caller's frame. False if there is none, or it cannot be found. */
ALWAYS_INLINE bool take_step(struct walk *walk, const struct step *step) {
    if (step->flags & (STEP_IS_UNKNOWN | STEP_IS_OUTERMOST)) {
        return false;
    }
    word cfa = address_of(walk, step->cfa);
    if ((step->flags & STEP_CFA_IS_STORED) && !read_word(walk, cfa, &cfa)) {
        return false;
    }
    walk->bases[BASE_CFA] = cfa;
    word next = 0;
    if (!read_word(walk, address_of(walk, step->return_address), &next)) {
        return false;
    }
    if ((step->flags & STEP_FRAME_POINTER_IS_SAVED) &&
        !read_word(walk, address_of(walk, step->frame_pointer), &walk->bases[BASE_FRAME_POINTER])) {
        return false;
    }
    walk->bases[BASE_STACK_POINTER] = cfa;
    walk->return_address = without_signature(next);
    /* A rule is for the byte before its address, but a signal's frame holds the instruction that is yet to run. */
    if (step->flags & STEP_IS_SIGNAL_FRAME) {
        walk->return_address++;
    }
    return true;
}

u32 find_caller(struct arena *arena, const struct saved *saved, u32 tid) {
    struct walk walk;
    begin_walk(&walk, arena, saved, tid);
    for (int depth = 0; depth < DEEPEST_STACK; depth++) {
        const struct step *step = step_for(arena, walk.return_address, tid);
        if (step == NULL) {
            break;
        }
        if (!(step->flags & STEP_IS_WRAPPER)) {
            return step->frame;
        }
        if (!take_step(&walk, step)) {
            break;
        }
    }
    return FRAME_LOST;
}

u32 take_stack(struct arena *arena, const struct saved *saved, u32 tid) {
    struct walk walk;
    begin_walk(&walk, arena, saved, tid);
    u32 node = 0;
    for (int depth = 0; depth < DEEPEST_STACK; depth++) {
        const struct step *step = step_for(arena, walk.return_address, tid);
        if (step == NULL || step->frame == FRAME_LOST) {
            return node_for(arena, FRAME_LOST, node);
        }
        node = node_for(arena, step->frame, node);
        if (node == 0 || (step->flags & STEP_IS_OUTERMOST)) {
            return node;
        }
        if (!take_step(&walk, step)) {
            return node_for(arena, FRAME_LOST, node);
        }
    }
    return node_for(arena, FRAME_TOO_DEEP, node);
}
