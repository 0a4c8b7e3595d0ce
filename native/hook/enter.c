/* Where the trampoline leads: decide by the mode what to do about a call, or about a fallback within one. */
#include "hook/count.h"
#include "hook/log.h"
#include "hook/shortcuts.h"
#include "hook/timing.h"
#include "hook/unwind.h"
#include "hook/warp.h"

/* True if the call has been made, or the syscall must be left out. Either way the result is in the frame. */
bool enter_hook(struct hook_frame *frame);

static __attribute__((noinline)) i32 id_for_counting(i32 clock) {
    for (u32 i = 0; i < MOST_NAMED_CLOCKS && config.settings.named_clocks[i] != 0; i++) {
        if (config.settings.named_clocks[i] == clock) {
            return clock;
        }
    }
    return counted_clock(clock);
}

ALWAYS_INLINE struct call_site site_of(u32 function, word first_argument) {
    struct call_site site = {.function = function};
    if (takes_clock(function)) {
        site.clock = (u32)first_argument;
    }
    if (RARELY((i32)site.clock < 0)) {
        site.clock = (u32)id_for_counting((i32)site.clock);
    }
    return site;
}

/* Returns false unless the thread's latest call was counted quickly. Such a call has no mark to search for. It falls
 * back once for an entry, when its clock turns slow, and the entry's later calls are not counted quickly. */
static bool count_fallback_of_quick_call(struct hook_frame *frame) {
    if (config.settings.quick_clocks == 0) {
        return false;
    }
    struct arena *arena = the_arena();
    struct identity self = identify(arena, frame);
    struct entry *entry = quick_entry_of(arena, self.slot);
    if (entry == NULL) {
        return false;
    }
    if (entry->key.clock == (i32)first_syscall_argument_of(frame)) {
        count_fallback(frame, counter_of_entry(entry, self));
    }
    return true;
}

static __attribute__((noinline)) bool at_fallback(struct hook_frame *frame) {
    u32 function = function_of_syscall(&config.layout, syscall_number_of(frame));
    if (function == FUNCTION_COUNT) {
        return false;
    }
    if (in_mode(MODES_THAT_WRAP)) {
        if (count_fallback_of_quick_call(frame) || note_fallback(frame) != FALLBACK_IS_OURS) {
            return false;
        }
        set_result(frame, -1);
        return true;
    }
    if (is_watched(function)) {
        struct arena *arena = the_arena();
        struct call_site site = site_of(function, first_syscall_argument_of(frame));
        count_fallback(frame, choose_counter(arena, identify(arena, frame), &site));
    }
    return false;
}

/* Here and below, `mode` has the settings' MODES_THAT_WRAP and no others. */
ALWAYS_INLINE struct chosen_counter counter_for_call(struct hook_frame *frame, struct identity self,
                                                     struct call_site site, u32 mode) {
    struct arena *arena = the_arena();
    if (mode & MODE_CALLER) {
        struct entry *entry = entry_by_caller(arena, frame, self.slot, site);
        if (RARELY(entry == NULL)) {
            return counter_of_slot(arena, self, &site);
        }
        return counter_of_entry(entry, self);
    }
    if ((mode & MODE_STACK) && (mode & MODE_LOG)) {
        frame->record.call.stack = take_stack(frame, self.slot);
    } else if (mode & MODE_STACK) {
        site.stack = take_stack(frame, self.slot);
    }
    return choose_counter(arena, self, &site);
}

/* Count a call that has returned, and log it if the mode says so. */
ALWAYS_INLINE void account_for(struct hook_frame *frame, struct identity self, u32 function, word first_argument,
                               u32 mode) {
    struct arena *arena = the_arena();
    struct call_site site = site_of(function, first_argument);
    u64 timed_from = 0;
    if (!(mode & MODE_LOG) && RARELY(is_due_for_timing(&arena->walk_slots[self.slot]))) {
        timed_from = begin_timing(frame, &arena->walk_slots[self.slot], function, first_argument);
    }
    struct chosen_counter counter = counter_for_call(frame, self, site, mode);
    if (mode & MODE_LOG) {
        frame->record.pid = arena->slots[self.slot].pid;
        frame->record.tid = arena->slots[self.slot].tid;
        frame->reservation.progress = PROGRESS_NOT_YET;
    }
    note_counter(frame, counter);

    /* From here on the tracer finishes what an interrupted thread leaves undone. */
    STORE(progress_of(frame)->stage, STAGE_RETURNED);
    count_call(frame, counter);
    if (RARELY(progress_of(frame)->fell_back)) {
        count_fallback(frame, counter);
    }
    if (mode & MODE_LOG) {
        publish(frame);
    }
    if (RARELY(timed_from != 0)) {
        end_timing(frame, &arena->walk_slots[self.slot], timed_from);
    }
}

/* A function that is not watched is wrapped too: its fallback must find a frame of its own. */
ALWAYS_INLINE void wrap(struct hook_frame *frame, u32 function, u32 mode) {
    word arguments[MOST_ARGUMENTS];
#pragma GCC unroll 5
    for (u32 i = 0; i < MOST_ARGUMENTS; i++) {
        arguments[i] = 0;
        if (i < traits_of(function)->argument_count) {
            arguments[i] = argument_of(frame, i);
        }
    }
    prepare_for_calls(frame, function);
    struct identity self = identify(the_arena(), frame);
    if (mode == MODE_CALLER) {
        the_arena()->walk_slots[self.slot].quick_entry = 0;
    }
    if ((mode & MODE_LOG) && is_watched(function)) {
        call_and_record(frame, function, arguments);
    } else {
        call_for_program(frame, function, arguments);
    }
    if (is_watched(function)) {
        account_for(frame, self, function, arguments[0], mode);
    } else {
        STORE(progress_of(frame)->stage, STAGE_RETURNED);
    }
    return_recorded_result(frame);
}

static __attribute__((noinline)) void wrap_any(struct hook_frame *frame, u32 function, u32 mode) {
    wrap(frame, function, mode);
}

/* The commonest call, in the mode that is used on a busy service, has a copy in which the compiler knows both. */
static __attribute__((noinline)) void wrap_clock_gettime_by_caller(struct hook_frame *frame) {
    wrap(frame, FUNCTION_CLOCK_GETTIME, MODE_CALLER);
}

static __attribute__((noinline)) void only_count(struct hook_frame *frame, u32 function) {
    u32 *note = (u32 *)((word)anchor_of(frame) - COUNTER_NOTE_DEPTH);
    if (!is_watched(function)) {
        STORE(*note, 0);
        return;
    }
    struct arena *arena = the_arena();
    struct call_site site = site_of(function, argument_of(frame, 0));
    struct chosen_counter counter = choose_counter(arena, identify(arena, frame), &site);
    note_counter(frame, counter);
    STORE(*note, progress_of(frame)->counter);
    count_call(frame, counter);
}

bool enter_hook(struct hook_frame *frame) {
    u32 function = function_of(frame);
    u32 mode = config.settings.mode & MODES_THAT_WRAP;
    if (mode == MODE_WARP) {
        return enter_warp(frame, function);
    }
    if (function >= FUNCTION_COUNT) {
        return at_fallback(frame);
    }
    if (function == FUNCTION_CLOCK_GETTIME && mode == MODE_CALLER) {
        wrap_clock_gettime_by_caller(frame);
        return true;
    }
    if (mode != 0) {
        wrap_any(frame, function, mode);
        return true;
    }
    only_count(frame, function);
    return false;
}
