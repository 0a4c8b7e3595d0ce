/* Where the gate leads: decide by the mode what to do about a call, or about a fallback within one. */
#include "hook/count.h"
#include "hook/log.h"
#include "hook/unwind.h"

/* True if the call has been made, or the syscall must be left out. Either way the result is in the frame. */
bool enter_hook(struct hook_frame *frame);

ALWAYS_INLINE struct call_site site_of(u32 function, word first_argument) {
    struct call_site site = {.function = function};
    if (takes_clock(function)) {
        site.clock = (u32)first_argument;
    }
    return site;
}

static __attribute__((noinline)) bool at_fallback(struct hook_frame *frame) {
    u32 function = function_of_syscall(&config.layout, syscall_number_of(frame));
    if (function == FUNCTION_COUNT) {
        return false;
    }
    if (in_mode(MODES_THAT_WRAP)) {
        bool is_left_out = note_fallback(frame);
        if (is_left_out) {
            set_result(frame, -1);
        }
        return is_left_out;
    }
    if (is_watched(function)) {
        struct arena *arena = the_arena();
        struct call_site site = site_of(function, first_syscall_argument_of(frame));
        count_fallback(frame, choose_counter(arena, identify(arena), &site));
    }
    return false;
}

/* Count a call that has returned, and log it if the mode says so. */
ALWAYS_INLINE void account_for(struct hook_frame *frame, struct call_site site) {
    struct arena *arena = the_arena();
    struct identity self = identify(arena);
    if (in_mode(MODE_CALLER)) {
        site.caller = find_caller(frame, self);
    } else if (in_mode(MODE_STACK) && in_mode(MODE_LOG)) {
        frame->record.call.stack = take_stack(frame, self);
    } else if (in_mode(MODE_STACK)) {
        site.stack = take_stack(frame, self);
    }
    if (in_mode(MODE_LOG)) {
        frame->record.pid = arena->slots[self.slot].pid;
        frame->record.tid = arena->slots[self.slot].tid;
        frame->reservation.progress = PROGRESS_NOT_YET;
    }
    struct chosen_counter counter = choose_counter(arena, self, &site);
    note_counter(frame, counter);

    /* From here on the tracer finishes what an interrupted thread leaves undone. */
    STORE(frame->progress.stage, STAGE_RETURNED);
    count_call(frame, counter);
    if (frame->progress.fell_back) {
        count_fallback(frame, counter);
    }
    if (in_mode(MODE_LOG)) {
        publish(frame);
    }
}

/* A function that is not watched is wrapped too: its fallback must find a frame of its own. */
static __attribute__((noinline)) void wrap(struct hook_frame *frame, u32 function) {
    word arguments[MOST_ARGUMENTS];
#pragma GCC unroll 5
    for (u32 i = 0; i < MOST_ARGUMENTS; i++) {
        arguments[i] = 0;
        if (i < traits_of(function)->argument_count) {
            arguments[i] = argument_of(frame, i);
        }
    }
    prepare_for_calls(frame, function);
    if (in_mode(MODE_LOG) && is_watched(function)) {
        call_and_record(frame, function, arguments);
    } else {
        call_for_program(frame, function, arguments);
    }
    if (is_watched(function)) {
        account_for(frame, site_of(function, arguments[0]));
    } else {
        frame->counter = 0;
        STORE(frame->progress.stage, STAGE_RETURNED);
    }
    /* On aarch64 this replaces the first argument, which a call that starts again would need. */
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    set_result(frame, (long)frame->record.result);
}

static __attribute__((noinline)) void only_count(struct hook_frame *frame, u32 function) {
    struct arena *arena = the_arena();
    struct call_site site = site_of(function, argument_of(frame, 0));
    struct chosen_counter counter = choose_counter(arena, identify(arena), &site);
    note_counter(frame, counter);
    count_call(frame, counter);
}

bool enter_hook(struct hook_frame *frame) {
    u32 function = function_of(frame);
    if (function >= FUNCTION_COUNT) {
        return at_fallback(frame);
    }
    if (in_mode(MODES_THAT_WRAP)) {
        wrap(frame, function);
        return true;
    }
    if (is_watched(function)) {
        only_count(frame, function);
    }
    return false;
}
