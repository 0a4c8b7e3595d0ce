#include "hook/recorded_walk.h"

#include "hook/stack.h"
#include "hook/walk_start.h"

struct recorded_walk {
    struct walk walk;
    struct shortcut *shortcut;
    word anchor;
    word reach;              /* see safe_reach() */
    word frame_pointer_home; /* from where the walk has its frame pointer */
    bool is_whole;           /* the shortcut's checks cover all that the walk has depended on */
};

static void add_check(struct recorded_walk *recording, struct check *list, u32 room, word place, word value) {
    u32 count = count_checks(list, room);
    if (count == room || place == 0) {
        recording->is_whole = false;
        return;
    }
    list[count] = (struct check){.place = place, .value = value};
    if (count + 1 < room) {
        list[count + 1].place = 0;
    }
}

static bool await_answer(struct walk *walk, struct rule *rule) {
    (void)walk;
    (void)rule;
    return false;
}

ALWAYS_INLINE bool read_stack_word(struct walk *walk, word address, bool is_vouched_for, word *value) {
    const struct recorded_walk *recording = (struct recorded_walk *)walk;
    (void)is_vouched_for;
    if (address % sizeof(word) != 0 || address - recording->anchor > recording->reach) {
        return false;
    }
    *value = *(const word *)address;
    return true;
}

ALWAYS_INLINE u32 read_lasting_u32(struct walk *walk, word address) {
    struct recorded_walk *recording = (struct recorded_walk *)walk;
    u32 value = lasting_u32_at(address);
    add_check(recording, recording->shortcut->lasting, MOST_LASTING_CHECKS, address, value);
    return value;
}

ALWAYS_INLINE u32 read_loader_count(struct walk *walk, word address) {
    return read_lasting_u32(walk, address);
}

ALWAYS_INLINE word without_signature(const struct walk *walk, word address) {
    (void)walk;
    return strip_signature(address);
}

/* It finds the caller's frame by one register, and the rest by that frame. Go's wrappers change stacks. */
static bool is_plain(const struct step *step) {
    enum {
        ODD_FLAGS = STEP_IS_UNKNOWN | STEP_IS_OUTERMOST | STEP_CFA_IS_STORED | STEP_IS_SIGNAL_FRAME |
                    STEP_RETURNS_BY_LINK | STEP_IS_GO
    };
    bool saves_frame_pointer = (step->flags & STEP_FRAME_POINTER_IS_SAVED) != 0;
    return !(step->flags & ODD_FLAGS) && step->cfa.base != BASE_CFA && step->return_address.base == BASE_CFA &&
           (!saves_frame_pointer || step->frame_pointer.base == BASE_CFA);
}

ALWAYS_INLINE bool pass_wrapper(struct recorded_walk *recording, const struct step *step) {
    struct walk *walk = &recording->walk;
    struct shortcut *shortcut = recording->shortcut;
    /* Most code keeps other values in that register, which must not matter. */
    if (step->cfa.base == BASE_FRAME_POINTER) {
        add_check(recording, shortcut->frame_pointers, MOST_WRAPPERS, recording->frame_pointer_home - recording->anchor,
                  walk->bases[BASE_FRAME_POINTER] - recording->anchor);
    }
    if (!take_step(walk, step)) {
        return false;
    }
    word home = address_of(walk, step->return_address);
    add_check(recording, shortcut->return_addresses, MOST_WRAPPERS, home - recording->anchor, walk->address);
    if (step->flags & STEP_FRAME_POINTER_IS_SAVED) {
        recording->frame_pointer_home = address_of(walk, step->frame_pointer);
    }
    return true;
}

/* The script that it may serve lies an unknown number of frames further out. */
static bool needs_longer_walk(const struct step *step) {
    return step->interpreter == 0 && (step->flags & STEPS_THAT_LEAD_ON);
}

static u32 caller_at(const struct step *step) {
    if (step->interpreter == 0) {
        return step->frame;
    }
    const struct rule *rule = (const struct rule *)((word)step - offsetof(struct rule, step));
    return CALLER_IS_IN_PYTHON | (u32)(rule - the_arena()->rule_table.rules);
}

enum outcome record_walk(const struct hook_frame *frame, u32 slot, struct shortcut *shortcut) {
    const struct slot *slots = the_arena()->slots;
    struct recorded_walk recording;
    start_at_call(&recording.walk, frame, &slots[slot]);
    recording.shortcut = shortcut;
    recording.anchor = (word)anchor_of(frame);
    recording.reach = safe_reach(frame, safe_stack_size(frame, &slots[slot]));
    recording.frame_pointer_home = frame_pointer_home(frame);
    recording.is_whole = true;
    shortcut->return_address = return_address_of(frame);
    shortcut->return_addresses[0].place = 0;
    shortcut->frame_pointers[0].place = 0;
    shortcut->lasting[0].place = 0;

    /* Each wrapper takes a check, and there are only so many. */
    for (;;) {
        const struct step *step = find_step(&recording.walk);
        if (step == NULL) {
            return RECORDING_IS_TOO_EARLY;
        }
        bool is_wrapper = (step->flags & STEP_IS_WRAPPER) != 0;
        if (!recording.is_whole || (is_wrapper && !is_plain(step)) || (!is_wrapper && needs_longer_walk(step))) {
            return RECORDING_IS_HOPELESS;
        }
        if (!is_wrapper) {
            shortcut->caller = caller_at(step);
            shortcut->view = slots[own_space()].view; /* last, as the walk may have renewed it */
            return RECORDING_IS_WHOLE;
        }
        if (!pass_wrapper(&recording, step)) {
            return RECORDING_IS_TOO_EARLY;
        }
    }
}
