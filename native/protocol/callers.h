/* What a walk is for: a call's caller, or its whole stack, with the frames of the user's own language.
 *
 * Whoever includes this has first defined struct python_walk and its functions, as protocol/cpython_walk.h does. */
#ifndef PROTOCOL_CALLERS_H
#define PROTOCOL_CALLERS_H

#include "protocol/walk.h"

/* Frames that a walk passes count too, so it may take more steps than a stack has frames. */
enum { MOST_STEPS = 8 * DEEPEST_STACK, MOST_CANDIDATES = 8 };

/* The innermost one that is not skipped; FRAME_NONE if there is none. */
static __attribute__((noinline)) u32 python_caller(struct walk *walk, u32 interpreter) {
    struct python_walk python;
    if (!start_python_walk(walk, interpreter, &python)) {
        return FRAME_NONE;
    }
    for (u32 count = 0; python.frame != 0 && count < MOST_STEPS; count++) {
        if (!is_at_entry_frame(walk, &python)) {
            const struct step *step = python_step(walk, &python);
            if (step == NULL) {
                return FRAME_LOST;
            }
            if (!(step->flags & STEP_IS_WRAPPER)) {
                return step->frame;
            }
        }
        leave_python_frame(walk, &python);
    }
    return FRAME_NONE;
}

/* Such as a JVM's interpreter. It is the caller wherever it is met, and a run of them is one frame of a stack. */
static inline bool is_nameless(const struct step *step) {
    return (step->flags & STEP_IS_GENERATED) && (step->flags & STEP_IS_PLUMBING);
}

/* Which of these frames is the user's may show only when they are named, so all are kept. */
static inline u32 keep_candidates(struct walk *walk, const struct step *step, u32 native_caller) {
    u32 node = node_for(walk->arena, native_caller, 0);
    for (u32 count = 0; node != 0 && step != NULL && count < MOST_CANDIDATES; count++) {
        node = node_for(walk->arena, step->frame, node);
        if (count + 1 == MOST_CANDIDATES || is_nameless(step) || !take_step(walk, step)) {
            break;
        }
        step = find_step(walk);
    }
    if (node != 0 && walk->is_cut_short) {
        node = node_for(walk->arena, FRAME_CUT_SHORT, node);
    }
    if (node == 0) {
        return FRAME_LOST;
    }
    return CALLER_IS_STACK | node;
}

/* From the frame that is the caller if no script has led to it. What a signal has interrupted has not led to it. */
static __attribute__((noinline)) u32 walk_on_to_script(struct walk *walk, const struct step *step) {
    u32 native_caller = step->frame;
    u32 last_interpreter = 0;
    if ((step->flags & STEPS_THAT_LEAD_ON) == STEP_IS_UNDECIDED) {
        return keep_candidates(walk, step, native_caller);
    }
    for (u32 count = 0; step != NULL && count < MOST_STEPS; count++) {
        if (step->flags & STEP_IS_GENERATED) {
            return keep_candidates(walk, step, native_caller);
        }
        /* Going on past an interpreter without frames shows whether it runs code, which the report then tells. */
        if (step->interpreter != 0 && step->interpreter != last_interpreter) {
            last_interpreter = step->interpreter;
            u32 caller = python_caller(walk, step->interpreter);
            if (caller != FRAME_NONE) {
                return caller;
            }
        }
        if ((step->flags & STEP_IS_SIGNAL_FRAME) || !take_step(walk, step)) {
            break;
        }
        step = find_step(walk);
    }
    if (walk->is_cut_short) {
        return FRAME_CUT_SHORT; /* a script may have led to the call */
    }
    return native_caller;
}

/* The first frame with none of the `skipped` flags, or the script that it serves, or FRAME_LOST. */
ALWAYS_INLINE u32 walk_to_caller(struct walk *walk, u32 skipped) {
    for (int depth = 0; depth < DEEPEST_STACK; depth++) {
        const struct step *step = find_step(walk);
        if (step == NULL) {
            break;
        }
        if (!(step->flags & skipped)) {
            if (step->flags & STEPS_THAT_LEAD_ON) {
                return walk_on_to_script(walk, step);
            }
            return step->frame;
        }
        if (step->flags & STEP_IS_OUTERMOST) {
            return step->frame; /* all were skipped, but none was lost */
        }
        if (!take_step(walk, step)) {
            break;
        }
    }
    return FRAME_LOST;
}

struct growing_stack {
    u32 node; /* the outermost so far */
    u32 depth;
    bool has_ended;
    bool has_met_interpreter;
    bool has_python_frames;
    struct python_walk python;
    word anchor; /* of its next activation */
};

ALWAYS_INLINE void add_frame(struct walk *walk, struct growing_stack *stack, u32 frame) {
    if (stack->has_ended) {
        return;
    }
    if (stack->depth == DEEPEST_STACK) {
        frame = FRAME_TOO_DEEP;
    }
    stack->node = node_for(walk->arena, frame, stack->node);
    stack->depth++;
    stack->has_ended = stack->node == 0 || frame < FRAME_FIRST_REAL;
}

static __attribute__((noinline)) void add_activation(struct walk *walk, struct growing_stack *stack) {
    struct python_walk *python = &stack->python;
    bool is_whole = false;
    for (u32 count = 0; !is_whole && python->frame != 0 && !stack->has_ended && count < MOST_STEPS; count++) {
        if (!is_at_entry_frame(walk, python)) {
            const struct step *step = python_step(walk, python);
            if (step == NULL) {
                add_frame(walk, stack, reason_for_end(walk));
            } else if (!(step->flags & STEP_IS_PLUMBING)) {
                add_frame(walk, stack, step->frame);
            }
        }
        is_whole = leave_python_frame(walk, python);
    }
    stack->has_python_frames = true;
    stack->anchor = anchor_of_activation(walk, python);
}

/* The walk has just left the frame, whose stack pointer was `bottom`. */
static inline bool runs_next_activation(const struct walk *walk, const struct growing_stack *stack,
                                        const struct step *step, word bottom) {
    if (stack->python.frame == 0) {
        return false;
    }
    if (stack->anchor == 0) {
        return (step->flags & STEP_IS_EVALUATOR) != 0;
    }
    return bottom <= stack->anchor && stack->anchor < walk->bases[BASE_STACK_POINTER];
}

/* The evaluator's frame gives way to the Python frames that it runs, and what only leads to it is left out. */
static __attribute__((noinline)) void add_frame_of_interpreter(struct walk *walk, struct growing_stack *stack,
                                                               const struct step *step, word bottom) {
    if (!stack->has_met_interpreter && start_python_walk(walk, step->interpreter, &stack->python)) {
        stack->anchor = anchor_of_activation(walk, &stack->python);
    }
    stack->has_met_interpreter = true;
    if (runs_next_activation(walk, stack, step, bottom)) {
        add_activation(walk, stack);
    } else if (!stack->has_python_frames || !(step->flags & STEP_IS_PLUMBING)) {
        add_frame(walk, stack, step->frame);
    }
}

/* The stack's outermost node; 0 if there is no room for it. */
ALWAYS_INLINE u32 walk_whole_stack(struct walk *walk) {
    struct growing_stack stack;
    stack.node = 0;
    stack.depth = 0;
    stack.has_ended = false;
    stack.has_met_interpreter = false;
    stack.has_python_frames = false;
    stack.python.frame = 0;
    bool goes_on = true;
    u32 inner_frame = FRAME_NONE;
    for (u32 count = 0; goes_on && !stack.has_ended && count < MOST_STEPS; count++) {
        const struct step *step = find_step(walk);
        if (step == NULL || step->frame == FRAME_LOST) {
            break;
        }
        word bottom = walk->bases[BASE_STACK_POINTER];
        goes_on = take_step(walk, step);
        if (step->interpreter != 0) {
            add_frame_of_interpreter(walk, &stack, step, bottom);
        } else if (step->frame != inner_frame || !is_nameless(step)) {
            add_frame(walk, &stack, step->frame);
        }
        inner_frame = step->frame;
        if ((step->flags & STEP_IS_OUTERMOST) && !walk->is_cut_short) {
            return stack.node;
        }
    }
    /* Python's frames can be read even where the machine's cannot. */
    for (u32 count = 0; stack.python.frame != 0 && !stack.has_ended && count < MOST_STEPS; count++) {
        add_activation(walk, &stack);
    }
    add_frame(walk, &stack, reason_for_end(walk));
    return stack.node;
}

#endif
