#include "tracer/patch/position.h"

#include <string.h>

#include "protocol/arena.h"
#include "tracer/target/frames.h"
#include "tracer/target/remote.h"

struct finder {
    int tid;
    const struct placement *placement;
    struct position *position;
    struct registers *registers; /* the position's, as far as they have been taken back */
    bool is_before_frame;        /* it is in the gate, whose frame holds no progress yet */
};

static word mark_of(const struct finder *finder, const struct hook_frame *frame, word address) {
    word mark = 0;
    memcpy(&mark, &frame->mark, word_size_of(finder->registers->abi));
    return mark ^ address ^ finder->placement->settings.nonce;
}

/* The nearest frame above the stack pointer whose mark is live; 0 if there is none. */
static word find_live_frame(const struct finder *finder) {
    u32 width = word_size_of(finder->registers->abi);
    word bottom = stack_pointer(finder->registers) / width * width;
    u8 stack[FURTHEST_FRAME];
    size_t size = peek_some(finder->tid, bottom, stack, sizeof stack);
    if (size == 0) {
        /* After an overflow the stack pointer is in the guard page. */
        bottom = page_of(bottom) + SMALLEST_PAGE;
        size = peek_some(finder->tid, bottom, stack, sizeof stack);
    }
    for (size_t offset = 0; offset + width <= size; offset += width) {
        word value = 0;
        memcpy(&value, stack + offset, width);
        if ((value ^ (bottom + offset)) == finder->placement->settings.nonce) {
            return bottom + offset;
        }
    }
    return 0;
}

/* Take the registers back to where the gate of this frame returns. */
static bool leave_frame(struct finder *finder, word address) {
    struct position *position = finder->position;
    struct hook_frame frame;
    if (address == 0 || !peek(finder->tid, address, &frame, sizeof frame)) {
        return false;
    }
    if (mark_of(finder, &frame, address) == 0 && position->marks.count < MOST_NESTED_FRAMES) {
        position->marks.addresses[position->marks.count] = address;
        position->marks.count++;
    }
    load_saved_registers(finder->registers, &frame);
    set_stack_pointer(finder->registers, address + sizeof frame);
    return emulate_return(finder->tid, finder->registers);
}

/* From anywhere in the hook's own mapping, back to the thunk. */
static bool leave_code(struct finder *finder) {
    const struct gate_labels *gate = &config_of(finder->placement->plan->code)->gate;
    struct registers *registers = finder->registers;
    word offset = program_counter(registers) - finder->placement->code;
    finder->is_before_frame = offset >= gate->start && offset < gate->is_marked;
    if (offset == gate->start || offset == gate->returns) {
        return emulate_return(finder->tid, registers);
    }
    if (offset >= gate->has_room && offset < gate->has_saved) {
        set_stack_pointer(registers, stack_pointer(registers) + sizeof(struct hook_frame));
        return emulate_return(finder->tid, registers);
    }
    if (offset >= gate->has_saved && offset < gate->is_marked) {
        return leave_frame(finder, frame_pointer(registers));
    }
    if (offset >= gate->is_unmarked && offset < gate->returns) {
        return leave_frame(finder, stack_pointer(registers));
    }
    return leave_frame(finder, find_live_frame(finder));
}

static bool take_exit(const struct finder *finder, const struct exit *exit) {
    const struct registers before = *finder->registers;
    for (u32 i = 0; i < exit->assignment_count; i++) {
        const struct assignment *assignment = &exit->assignments[i];
        word value = register_value(&before, assignment->source) + assignment->offset;
        if (assignment->is_load) {
            word address = value;
            value = 0;
            if (!peek(finder->tid, address, &value, word_size_of(before.abi))) {
                return false;
            }
        }
        set_register_value(finder->registers, assignment->target, value);
    }
    set_program_counter(finder->registers, finder->placement->vdso + exit->resume);
    return true;
}

static bool wraps_calls(const struct placement *placement) {
    return (placement->settings.mode & MODES_THAT_WRAP) != 0;
}

/* At the exit's place to resume, the stack is:
 *
 *     stack pointer ->  what the vDSO has
 *                       gate_depth bytes: the thunk's pushes, and at a fallback the red zone
 *                       the frame
 *
 * No signal handler has run since the gate did, so its frame is still there, even if below the stack pointer.
 * In a mode that wraps calls, only the hook itself, or the tracer, sends a thread on to the real function. */
static void read_frame(const struct finder *finder) {
    struct position *position = finder->position;
    enum exit_kind kind = position->exit->kind;
    bool is_past_gate = kind == EXIT_KIND_AFTER_GATE || kind == EXIT_KIND_AFTER_SITE_GATE ||
                        (kind == EXIT_KIND_IN_REAL && !wraps_calls(finder->placement));
    word address = stack_pointer(finder->registers) - position->exit->gate_depth - sizeof position->frame;
    position->has_frame = is_past_gate && !finder->is_before_frame &&
                          peek(finder->tid, address, &position->frame, sizeof position->frame) &&
                          (mark_of(finder, &position->frame, address) & ~(word)MARK_STATES) == 0;
}

static const struct exit *exit_here(const struct finder *finder) {
    return exit_at(finder->placement->plan, program_counter(finder->registers) - finder->placement->vdso);
}

static enum whereabouts leave_thunk(struct finder *finder) {
    struct position *position = finder->position;
    position->exit = exit_here(finder);
    if (position->exit == NULL || !take_exit(finder, position->exit) || has_shadow_stack(finder->tid)) {
        return WHEREABOUTS_UNCLEAR;
    }
    read_frame(finder);
    /* It comes from the hook of an earlier trace, which may have replaced an argument with the result. */
    if (position->exit->kind == EXIT_KIND_AFTER_GATE && !position->has_frame && !finder->is_before_frame) {
        return WHEREABOUTS_UNCLEAR;
    }
    return WHEREABOUTS_INSIDE;
}

/* The frame of this thread's hook, if that has called the code that it is in now; else 0. */
static word find_outer_frame(const struct finder *finder) {
    const struct exit *exit = exit_here(finder);
    bool is_at_entry = exit != NULL && (exit->kind == EXIT_KIND_BEFORE_GATE || exit->kind == EXIT_KIND_AFTER_GATE);
    if (!wraps_calls(finder->placement) || is_at_entry) {
        return 0;
    }
    word address = find_live_frame(finder);
    struct hook_frame frame;
    if (address == 0 || !peek(finder->tid, address, &frame, sizeof frame)) {
        return 0;
    }
    bool is_calling = frame.progress.stage == STAGE_CALLING || frame.progress.is_reading_clock;
    bool is_ours = frame.owner == 0 || frame.owner == thread_pointer_of(finder->tid, finder->registers);
    if (!is_calling || !is_ours) {
        return 0;
    }
    return address;
}

/* From the inside out: the hook's code, a fallback's thunk, the vDSO's own code, the hook that called it, its thunk. */
static enum whereabouts take_back(struct finder *finder) {
    const struct placement *placement = finder->placement;
    word address = program_counter(finder->registers);
    bool is_in_code = address - placement->code < CODE_MAPPING_SIZE;
    if (!is_in_code && !is_in_vdso(placement, address)) {
        return WHEREABOUTS_OUTSIDE;
    }
    if (is_in_code && !leave_code(finder)) {
        return WHEREABOUTS_UNCLEAR;
    }
    word outer_frame = find_outer_frame(finder);
    if (outer_frame == 0 && !is_in_code && exit_here(finder) == NULL) {
        return WHEREABOUTS_OUTSIDE;
    }
    if (outer_frame != 0) {
        finder->is_before_frame = false;
        if (placement->may_have_stale_marks || !leave_frame(finder, outer_frame)) {
            return WHEREABOUTS_UNCLEAR;
        }
    }
    return leave_thunk(finder);
}

void find_position(int tid, struct placement *placement, struct position *position) {
    *position = (struct position){.whereabouts = WHEREABOUTS_OUTSIDE};
    if (!read_registers(tid, &position->stopped)) {
        return;
    }
    if (!has_thunks_in_place(tid, placement) && !(follow_vdso(tid, placement) && has_thunks_in_place(tid, placement))) {
        /* Either the vDSO has gone, and other code may lie in its place, or the process is not dumpable. */
        word address = program_counter(&position->stopped);
        bool may_be_inside = is_in_vdso(placement, address) || address - placement->code < CODE_MAPPING_SIZE;
        if (may_be_inside && !is_readable(tid, placement->code)) {
            position->whereabouts = WHEREABOUTS_UNCLEAR;
        }
        return;
    }
    position->registers = position->stopped;
    struct finder finder = {
        .tid = tid, .placement = placement, .position = position, .registers = &position->registers};
    position->whereabouts = take_back(&finder);
}

void bury_marks(int tid, const struct position *position) {
    for (u32 i = 0; i < position->marks.count; i++) {
        u32 mark = (u32)peek_integer(tid, position->marks.addresses[i], sizeof mark) ^ MARK_IS_BURIED;
        poke(tid, position->marks.addresses[i], &mark, sizeof mark);
    }
}

void clear_marks(int tid, const struct position *position) {
    const u32 nothing = 0;
    for (u32 i = 0; i < position->marks.count; i++) {
        poke(tid, position->marks.addresses[i], &nothing, sizeof nothing);
    }
}

void leave_hook(int tid, const struct position *position, struct registers registers) {
    forget_interrupted_state(&registers);
    write_registers(tid, &registers);
    clear_marks(tid, position);
}
