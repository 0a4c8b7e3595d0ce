#include "tracer/patch/position.h"

#include <string.h>

#include "protocol/arena.h"
#include "tracer/patch/hook_stacks.h"
#include "tracer/target/frames.h"
#include "tracer/target/remote.h"

struct finder {
    int tid;
    const struct placement *placement;
    struct position *position;
    struct registers *registers; /* the position's, as far as they have been taken back */
    bool is_before_anchor;       /* it is in the trampoline, whose anchor holds no progress yet */
};

static void add_address(struct addresses *addresses, word address) {
    bool is_known = addresses->count > 0 && addresses->list[addresses->count - 1] == address;
    if (!is_known && addresses->count < MOST_NESTED_TRAMPOLINES) {
        addresses->list[addresses->count] = address;
        addresses->count++;
    }
}

static bool is_mark(const struct finder *finder, word address, u32 value, enum mark_state state) {
    return value == mark_at(address, finder->placement->settings.nonce, state);
}

/* The nearest mark of that state above the stack pointer; 0 if there is none. */
static word find_mark(const struct finder *finder, enum mark_state state) {
    word bottom = stack_pointer(finder->registers) / sizeof(u32) * sizeof(u32);
    word frame = frame_above(&finder->placement->settings.stacks, bottom);
    u32 stack[FURTHEST_MARK / sizeof(u32)];
    size_t size = peek_some(finder->tid, bottom, stack, sizeof stack);
    if (size == 0) {
        /* After an overflow the stack pointer is in the guard page. */
        bottom = page_of(bottom) + SMALLEST_PAGE;
        size = peek_some(finder->tid, bottom, stack, sizeof stack);
    }
    for (size_t i = 0; i < size / sizeof(u32); i++) {
        word address = bottom + i * sizeof(u32);
        if (address == frame) {
            break;
        }
        if (is_mark(finder, address, stack[i], state)) {
            return address;
        }
    }
    return 0;
}

/* The frame of the hook that runs, or that has called the code that does; 0 if there is none. */
static word find_frame(const struct finder *finder, struct hook_frame *frame) {
    const struct hook_settings *settings = &finder->placement->settings;
    word address = frame_above(&settings->stacks, stack_pointer(finder->registers));
    word anchor = find_mark(finder, MARK_IS_CALLING);
    if (anchor != 0) {
        u32 distance = (u32)peek_integer(finder->tid, anchor + offsetof(struct anchor, frame), sizeof distance);
        address = settings->stacks.first_frame - (distance & settings->stacks.mask);
    }
    if (address == 0 || !peek(finder->tid, address, frame, sizeof *frame) || frame->claim != settings->nonce) {
        return 0;
    }
    /* A 32-bit trampoline writes only the lower half, and a signal handler may have used the other. */
    if (finder->registers->abi == ABI_COMPAT) {
        frame->anchor = (u32)frame->anchor;
    }
    if (anchor != 0 && frame->anchor != anchor) {
        return 0;
    }
    return address;
}

/* Take the registers back to where the trampoline of this anchor returns. */
static bool return_from_trampoline(struct finder *finder, word anchor) {
    add_address(&finder->position->anchors, anchor);
    set_stack_pointer(finder->registers, anchor + sizeof(struct anchor));
    return emulate_return(finder->tid, finder->registers);
}

static bool leave_anchor(struct finder *finder, word address) {
    struct anchor anchor;
    if (!peek(finder->tid, address, &anchor, sizeof anchor)) {
        return false;
    }
    load_spilled_registers(finder->registers, &anchor);
    return return_from_trampoline(finder, address);
}

static bool leave_frame(struct finder *finder, word address, const struct hook_frame *frame) {
    struct position *position = finder->position;
    add_address(&position->claimed_frames, address);
    position->has_frame = true;
    position->frame = *frame;
    load_saved_registers(finder->registers, frame);
    return leave_anchor(finder, frame->anchor);
}

static bool is_between(word offset, u32 start, u32 end) {
    return offset >= start && offset < end;
}

static bool has_claim_in_frame_pointer(const struct finder *finder, const struct trampoline_labels *trampoline,
                                       word offset) {
    if (offset == trampoline->is_claiming) {
        return has_swap_happened(finder->registers);
    }
    return is_between(offset, trampoline->has_claimed, trampoline->has_switched) ||
           is_between(offset, trampoline->is_back, trampoline->has_released);
}

/* x86-64's numbers. */
enum { RDX = 2, RBX, RBP = 5, RSI, RDI, R11 = 11, R12, R13, R14, R15 };

/* The quick ways keep their ways back to the thunk in registers. */
static void leave_quick_way(struct finder *finder, bool has_counted) {
    word way_back = register_value(finder->registers, R11);
    if (has_counted) {
        way_back = register_value(finder->registers, RDX);
    }
    set_program_counter(finder->registers, way_back);
}

static bool leave_warp_frame(struct finder *finder, word address) {
    static const u8 numbers[WARP_FRAME_REGISTERS] = {RBX, RBP, RSI, RDI, R11, R12, R13, R14, R15};
    struct warp_frame frame;
    if (!peek(finder->tid, address, &frame, sizeof frame)) {
        return false;
    }
    for (size_t i = 0; i < WARP_FRAME_REGISTERS; i++) {
        set_register_value(finder->registers, numbers[i], frame.registers[i]);
    }
    add_address(&finder->position->anchors, address); /* so that its mark is wiped */
    set_stack_pointer(finder->registers, address + sizeof frame);
    leave_quick_way(finder, false);
    return true;
}

/* Returns the frame of the quick read that the thread is in, or 0. A frame further away is on a neighbouring stack. */
static word find_warp_frame(const struct finder *finder) {
    enum { DEEPEST_QUICK_READ = 512 };
    if (!(finder->placement->settings.mode & MODE_WARP)) {
        return 0;
    }
    word address = find_mark(finder, MARK_IS_READING_CLOCK);
    if (address - stack_pointer(finder->registers) > DEEPEST_QUICK_READ) {
        return 0;
    }
    return address;
}

/* From anywhere in the hook's own mapping, back to the thunk. */
static bool leave_code(struct finder *finder) {
    const struct trampoline_labels *trampoline = &config_of(finder->placement->plan->code)->trampoline;
    word offset = program_counter(finder->registers) - finder->placement->code;
    word stack = stack_pointer(finder->registers);
    if (is_between(offset, trampoline->quick_warp_has_frame, trampoline->quick_warp_has_no_frame)) {
        return leave_warp_frame(finder, stack);
    }
    if (trampoline->quick_caller != 0 && is_between(offset, trampoline->quick_caller, trampoline->end)) {
        leave_quick_way(finder, offset == trampoline->quick_caller_has_counted);
        return true;
    }
    finder->is_before_anchor = is_between(offset, trampoline->start, trampoline->has_anchor);
    if (offset == trampoline->start || offset == trampoline->returns) {
        return return_from_trampoline(finder, stack - sizeof(struct anchor));
    }
    if (is_between(offset, trampoline->has_room, trampoline->has_spilled)) {
        return return_from_trampoline(finder, stack);
    }
    if (is_between(offset, trampoline->has_spilled, trampoline->has_switched) ||
        is_between(offset, trampoline->is_back, trampoline->end)) {
        if (has_claim_in_frame_pointer(finder, trampoline, offset)) {
            add_address(&finder->position->claimed_frames, frame_pointer(finder->registers));
        }
        return leave_anchor(finder, stack);
    }
    word warp_frame = find_warp_frame(finder);
    if (warp_frame != 0) {
        return leave_warp_frame(finder, warp_frame);
    }
    struct hook_frame frame;
    word address = find_frame(finder, &frame);
    return address != 0 && leave_frame(finder, address, &frame);
}

static bool take_exit(const struct finder *finder, const struct exit *exit) {
    struct registers *registers = finder->registers;
    for (u32 i = 0; i < exit->assignment_count; i++) {
        const struct assignment *assignment = &exit->assignments[i];
        word value = register_value(registers, assignment->source) + assignment->offset;
        if (assignment->is_load) {
            word address = value;
            value = 0;
            if (!peek(finder->tid, address, &value, word_size_of(registers->abi))) {
                return false;
            }
        }
        set_register_value(registers, assignment->target, value);
    }
    set_program_counter(registers, finder->placement->vdso + exit->resume);
    return true;
}

static bool wraps_calls(const struct placement *placement) {
    return (placement->settings.mode & MODES_THAT_WRAP) != 0;
}

/* At the exit's place to resume, the stack is:
 *
 *     stack pointer ->  what the vDSO has
 *                       anchor_depth bytes: the thunk's pushes, and at a fallback the red zone
 *                       the anchor
 *
 * No signal handler has run since the trampoline did, so its anchor is still there, even if below the stack pointer. */
static word anchor_of_exit(const struct finder *finder) {
    return stack_pointer(finder->registers) - finder->position->exit->anchor_depth - sizeof(struct anchor);
}

/* False if it is not of this trace's hook. */
static bool read_anchor(const struct finder *finder) {
    struct position *position = finder->position;
    word address = anchor_of_exit(finder);
    struct anchor anchor;
    if (!peek(finder->tid, address, &anchor, sizeof anchor)) {
        return false;
    }
    position->is_calling = is_mark(finder, address, anchor.mark, MARK_IS_CALLING);
    if (!position->is_calling && !is_mark(finder, address, anchor.mark, MARK_IS_IDLE)) {
        return false;
    }
    position->progress = anchor.progress;
    add_address(&position->anchors, address);
    return true;
}

static void read_counter_note(const struct finder *finder) {
    struct call_progress *progress = &finder->position->progress;
    word address = anchor_of_exit(finder) - COUNTER_NOTE_DEPTH;
    progress->counter = (u32)peek_integer(finder->tid, address, sizeof progress->counter);
    progress->call_counted = PROGRESS_DONE;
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
    enum exit_kind kind = position->exit->kind;
    /* In a mode that wraps calls, only the hook itself, or the tracer, sends a thread on to the real function. */
    if (kind == EXIT_KIND_IN_REAL && !wraps_calls(finder->placement)) {
        read_counter_note(finder);
    }
    bool is_past_trampoline = kind == EXIT_KIND_AFTER_HOOK || kind == EXIT_KIND_AFTER_SITE_HOOK;
    /* The hook of an earlier trace may have replaced an argument with the result. */
    if (is_past_trampoline && !finder->is_before_anchor && !read_anchor(finder) && kind == EXIT_KIND_AFTER_HOOK) {
        return WHEREABOUTS_UNCLEAR;
    }
    return WHEREABOUTS_INSIDE;
}

/* The frame of this thread's hook, if that has called the code that it is in now; else 0. */
static word find_outer_frame(const struct finder *finder, struct hook_frame *frame) {
    const struct exit *exit = exit_here(finder);
    bool is_at_entry = exit != NULL && (exit->kind == EXIT_KIND_BEFORE_HOOK || exit->kind == EXIT_KIND_AFTER_HOOK ||
                                        exit->kind == EXIT_KIND_COUNTED_QUICKLY);
    if (!wraps_calls(finder->placement) || is_at_entry) {
        return 0;
    }
    word address = find_frame(finder, frame);
    if (address == 0 || (frame->owner != 0 && frame->owner != thread_pointer_of(finder->tid, finder->registers))) {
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
    word warp_frame = find_warp_frame(finder);
    if (warp_frame != 0) {
        if (placement->may_have_stale_marks || !leave_warp_frame(finder, warp_frame)) {
            return WHEREABOUTS_UNCLEAR;
        }
        return leave_thunk(finder);
    }
    struct hook_frame frame;
    word outer_frame = find_outer_frame(finder, &frame);
    if (outer_frame == 0 && !is_in_code && exit_here(finder) == NULL) {
        return WHEREABOUTS_OUTSIDE;
    }
    if (outer_frame != 0) {
        finder->is_before_anchor = false;
        if (placement->may_have_stale_marks || !leave_frame(finder, outer_frame, &frame)) {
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

void void_marks(int tid, const struct placement *placement, const struct position *position) {
    for (u32 i = 0; i < position->anchors.count; i++) {
        word address = position->anchors.list[i];
        u32 idle = mark_at(address, placement->settings.nonce, MARK_IS_IDLE);
        if ((u32)peek_integer(tid, address, sizeof idle) ==
            mark_at(address, placement->settings.nonce, MARK_IS_CALLING)) {
            poke(tid, address, &idle, sizeof idle);
        }
    }
}

/* The trampoline's return address goes with its anchor, or a later search would take it for a parked context's. */
void abandon_hook(int tid, const struct position *position) {
    static const u8 zeros[sizeof(struct anchor) + sizeof(word)];
    for (u32 i = 0; i < position->anchors.count; i++) {
        poke_if_writable(tid, position->anchors.list[i], zeros,
                         sizeof(struct anchor) + word_size_of(position->stopped.abi));
    }
    for (u32 i = 0; i < position->claimed_frames.count; i++) {
        poke_if_writable(tid, position->claimed_frames.list[i] + offsetof(struct hook_frame, claim), zeros,
                         sizeof position->frame.claim);
    }
}

void leave_hook(int tid, const struct position *position, struct registers registers) {
    forget_interrupted_state(&registers);
    write_registers(tid, &registers);
    abandon_hook(tid, position);
}
