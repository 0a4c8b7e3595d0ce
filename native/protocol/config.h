/* The start of the hook's code mapping: what the hook is to do, and how it was fitted to this vDSO.
 * The mapping is private and read-only, so the traced program does not overwrite it by accident. */
#ifndef PROTOCOL_CONFIG_H
#define PROTOCOL_CONFIG_H

#include "protocol/clock_ids.h"
#include "protocol/functions.h"

/* Marks a config and an arena. */
enum { MAGIC = 0x3265706f63736f73 };

/* By which an arena is found among a process's mappings. */
#define MEMFD_NAME "vdsoscope"

enum { CODE_MAPPING_SIZE = 1 << 16, PATCH_ROOM = 8 };

enum mode {
    MODE_LOG = 1 << 0,
    MODE_DURATION = 1 << 1,
    MODE_CALLER = 1 << 2,
    MODE_STACK = 1 << 3,
    MODE_BY_THREAD = 1 << 4,
    MODE_BY_PROCESS = 1 << 5,
    MODE_FSGSBASE = 1 << 6, /* the CPU and the kernel let user code read the thread pointer */
    MODE_COMPACT = 1 << 7,  /* plain counting maps little, as every byte counts against the limit for mlockall */
    MODE_BY_PROGRAM = 1 << 8,
    MODE_WARP = 1 << 9, /* the hook answers clock reads, and counts nothing. No other mode that wraps goes with it */
};

enum {
    MODES_THAT_UNWIND = MODE_CALLER | MODE_STACK,
    MODES_THAT_WRAP = MODE_LOG | MODES_THAT_UNWIND | MODE_WARP, /* the hook makes the call itself, to see it return */
    MODES_BY_OWNER = MODE_BY_THREAD | MODE_BY_PROCESS,
};

/* What a thunk gives the trampoline in place of a function, at a syscall instruction of the vDSO. On i386 it adds the
 * address of the config to either. */
enum { AT_FALLBACK = 127, FUNCTION_BITS = 0xff };

/* Where the hook's stacks lie: private memory, above the arena. A thread tries them in an order that keeps those
 * in use far apart, so that a signal handler has room there if no tracer could keep it off. */
struct hook_stacks {
    u64 first_frame; /* at their top. The others lie below it */
    u32 count;
    u32 step; /* times a stack's place in that order, and masked, gives the distance from the first frame to its own */
    u32 mask;
    u32 unused;
};

/* The tracer writes these while every thread of the process is stopped. Nothing relies on their size or order, so they
 * can grow. live_settings.h has those that change while threads run. */
struct hook_settings {
    u64 arena;  /* its address in the process */
    u64 copies; /* see protocol/requests.h */
    u64 copies_size;
    struct hook_stacks stacks;
    u32 space;         /* this address space's slot; written again in each forked child */
    u32 mode;          /* enum mode */
    u32 watched;       /* a bit a function */
    u32 slot_mask;     /* the number of slots, less one */
    u32 quick_clocks;  /* clock_gettime of an id below this is only counted, which may need no trampoline */
    u32 warped_clocks; /* a bit for each id */
    u32 has_seed;      /* so the tracer answers getrandom */
    u32 nonce;         /* in marks and claims; new in each address space */
    /* The ids that the user's filter names, up to a 0. Only negative ones, which must then be counted apart. */
    i32 named_clocks[MOST_NAMED_CLOCKS];
};

/* Python writes these, once for each vDSO image. */
struct hook_layout {
    u64 magic;
    u64 identity; /* a checksum of the code: equal ones can stand in for each other */
    u32 blind;    /* a bit for each function whose fallbacks cannot all be seen */
    u32 patches;  /* the offset in the code of the list of struct patch */
    u32 patch_count;
    u32 thunks_size;
    u32 thunks_before; /* the offsets in the code of what the thunks replace, and of the thunks */
    u32 thunks_after;
    u32 thunks;                             /* this and the next two are offsets in the vDSO */
    u32 real[FUNCTION_COUNT];               /* where each function goes on; 0 if it is not hooked */
    u32 trampoline_returns[FUNCTION_COUNT]; /* where the trampoline returns to in each one's thunk */
    u32 fallback_syscalls[FUNCTION_COUNT];  /* by this ABI's numbers */
};

/* The hooked function that falls back to this syscall; FUNCTION_COUNT if there is none. */
static inline u32 function_of_syscall(const volatile struct hook_layout *layout, u32 number) {
    u32 function = 0;
    while (function < FUNCTION_COUNT &&
           (layout->fallback_syscalls[function] != number || layout->real[function] == 0)) {
        function++;
    }
    return function;
}

/* The assembler writes these: offsets in the code. They say what the trampoline has done at each of its instructions.
 */
struct trampoline_labels {
    u32 start;
    u32 has_room;     /* the stack pointer is the anchor; no other register has changed */
    u32 has_spilled;  /* from here on the spilled registers are in the anchor */
    u32 has_anchor;   /* the anchor is marked, and its progress is cleared */
    u32 is_claiming;  /* the one instruction after the swap: if that has happened, the next label holds already */
    u32 has_claimed;  /* the frame pointer is a frame that this thread has claimed */
    u32 has_switched; /* from here on, and in all the C, the other registers are in that frame */
    u32 is_back;      /* as at has_claimed, and the hook has done its work */
    u32 has_released; /* as at has_anchor */
    u32 returns;      /* one instruction, with every register restored. Those after it are as at has_anchor */
    u32 end;
    /* x86-64 only: code for clock_gettime's thunk, with a gap for the function's own first instructions. */
    u32 quick_start;
    u32 quick_gap;
    u32 quick_gap_end;
    u32 quick_end;
    /* x86-64 only: the quick count by caller, and its one instruction after the count. */
    u32 quick_caller;
    u32 quick_caller_has_counted;
    /* x86-64 only: the quick way into a warp, which follows that and lasts until `end`. */
    u32 quick_warp;
    u32 quick_warp_has_frame; /* the stack pointer is a struct warp_frame */
    u32 quick_warp_has_no_frame;
};

struct config {
    struct hook_settings settings;
    struct hook_layout layout;
    struct trampoline_labels trampoline;
    u8 memfd_name[16]; /* the tracer, before the set-up passes it to memfd_create */
};

/* One change to the part of the vDSO that is in use. The list lies in the process, so that a later tracer can undo what
 * a killed one has left. */
struct patch {
    u32 offset; /* in the vDSO */
    u32 size;
    u8 before[PATCH_ROOM];
    u8 after[PATCH_ROOM];
};

#endif
