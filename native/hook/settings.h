/* The hook is the code that runs inside a traced process. It uses no libc, TLS or vector register, makes no syscall
 * outside a warp, and runs on a stack of its own. The tracer may take a thread out of it at any instruction; see
 * protocol/frame.h.
 *
 * This is its view of the config and the arena. It owns no memory of its own. */
#ifndef HOOK_SETTINGS_H
#define HOOK_SETTINGS_H

#include "protocol/arena.h"

/* Everything is reached by relative address, as nobody relocates the hook. */
#pragma GCC visibility push(hidden)

/* For the layout of the code that every call runs. */
#define RARELY(condition) __builtin_expect(!!(condition), 0)

extern const volatile struct config config;

static inline struct arena *the_arena(void) {
    return (struct arena *)(word)config.settings.arena;
}

ALWAYS_INLINE struct live_settings live_settings(void) {
    return read_live_settings(&the_arena()->live);
}

static inline bool has_tracer_gone(const struct arena *arena) {
    return (LOAD(arena->lifeline) & TRACER_HAS_GONE) != 0;
}

static inline struct anchor *anchor_of(const struct hook_frame *frame) {
    return (struct anchor *)(word)frame->anchor;
}

static inline struct call_progress *progress_of(const struct hook_frame *frame) {
    return &anchor_of(frame)->progress;
}

static inline bool in_mode(u32 modes) {
    return (config.settings.mode & modes) != 0;
}

static inline bool is_watched(u32 function) {
    return has_bit(config.settings.watched, function);
}

static inline bool is_hooked(u32 function) {
    return config.layout.real[function] != 0;
}

/* Some of the function's syscall instructions do not lead through the hook. */
static inline bool is_blind(u32 function) {
    return has_bit(config.layout.blind, function);
}

#endif
