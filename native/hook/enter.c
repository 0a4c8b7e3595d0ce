/* Where the gate leads: decide by the mode what to do about a call, or about a fallback within one. */
#include "hook/count.h"
#include "hook/log.h"
#include "hook/unwind.h"

/* True if the call has been made, or the syscall must be left out. Either way the result is in `saved`. */
bool enter_hook(struct saved *saved);

ALWAYS_INLINE struct call_site site_of(u32 function, word first_argument) {
    struct call_site site = {.function = function};
    if (takes_clock(function)) {
        site.clock = (u32)first_argument;
    }
    return site;
}

/* FUNCTION_COUNT if no function falls back to it. */
static u32 function_of_syscall(u32 number) {
    u32 function = 0;
    while (function < FUNCTION_COUNT && config.layout.fallback_syscalls[function] != number) {
        function++;
    }
    return function;
}

static __attribute__((noinline)) bool at_fallback(struct saved *saved) {
    u32 function = function_of_syscall(syscall_number_of(saved));
    if (function == FUNCTION_COUNT || !is_hooked(function)) {
        return false;
    }
    if (in_mode(MODES_THAT_WRAP)) {
        bool is_left_out = note_fallback(saved);
        if (is_left_out) {
            set_result(saved, -1);
        }
        return is_left_out;
    }
    if (is_watched(function)) {
        struct arena *arena = the_arena();
        struct call_site site = site_of(function, syscall_argument_of(saved, 0));
        count_fallback(choose_counter(arena, identify(arena), &site));
    }
    return false;
}

/* Count a call that has returned, and log it if the mode says so. */
static void account_for(const struct saved *saved, struct call_site site, bool fell_back, struct record *record) {
    struct arena *arena = the_arena();
    struct identity self = identify(arena);
    record->pid = arena->slots[self.slot].pid;
    record->tid = arena->slots[self.slot].tid;
    u32 any_thread = record->tid;
    if (any_thread == 0) {
        any_thread = record->pid;
    }
    if (in_mode(MODE_CALLER)) {
        site.caller = find_caller(arena, saved, any_thread);
    } else if (in_mode(MODE_STACK) && in_mode(MODE_LOG)) {
        record->call.stack = take_stack(arena, saved, any_thread);
    } else if (in_mode(MODE_STACK)) {
        site.stack = take_stack(arena, saved, any_thread);
    }
    struct chosen_counter counter = choose_counter(arena, self, &site);
    count_call(counter);
    if (fell_back) {
        count_fallback(counter);
    }
    if (in_mode(MODE_LOG)) {
        publish(arena, record);
    }
}

/* A function that is not watched is wrapped too: its fallback must find a mark of its own. */
static __attribute__((noinline)) void wrap(struct saved *saved, u32 function) {
    word arguments[MOST_ARGUMENTS];
#pragma GCC unroll 5
    for (u32 i = 0; i < MOST_ARGUMENTS; i++) {
        arguments[i] = 0;
        if (i < traits_of(function)->argument_count) {
            arguments[i] = argument_of(saved, i);
        }
    }
    struct record record;
    struct outcome outcome;
    if (in_mode(MODE_LOG) && is_watched(function)) {
        outcome = call_and_record(function, arguments, &record);
    } else {
        outcome = call_for_program(function, arguments);
    }
    set_result(saved, outcome.result);
    if (is_watched(function)) {
        account_for(saved, site_of(function, arguments[0]), outcome.fell_back, &record);
    }
}

bool enter_hook(struct saved *saved) {
    u32 function = function_of(saved);
    if (function >= FUNCTION_COUNT) {
        return at_fallback(saved);
    }
    if (in_mode(MODES_THAT_WRAP)) {
        wrap(saved, function);
        return true;
    }
    if (is_watched(function)) {
        struct arena *arena = the_arena();
        struct call_site site = site_of(function, argument_of(saved, 0));
        count_call(choose_counter(arena, identify(arena), &site));
    }
    return false;
}
