/* The start of the hook's code mapping: what the hook is to do, and how it was fitted to this vDSO.
 * The mapping is private and read-only, so the traced program does not overwrite it by accident. */
#ifndef PROTOCOL_CONFIG_H
#define PROTOCOL_CONFIG_H

#include "protocol/functions.h"

/* Marks a config and an arena. */
enum { MAGIC = 0x65706f63736f7364 };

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
};

enum {
    MODES_THAT_UNWIND = MODE_CALLER | MODE_STACK,
    MODES_THAT_WRAP = MODE_LOG | MODES_THAT_UNWIND, /* the hook makes the call itself, to see it return */
    MODES_BY_OWNER = MODE_BY_THREAD | MODE_BY_PROCESS,
};

/* What a thunk gives the gate in place of a function, at a syscall instruction of the vDSO. */
enum { AT_FALLBACK = 127 };

/* The tracer writes these while every thread of the process is stopped. */
struct hook_settings {
    u64 arena;        /* its address in the process */
    u32 space;        /* this address space's slot; written again in each forked child */
    u32 mode;         /* enum mode */
    u32 watched;      /* a bit a function */
    u32 slot_mask;    /* the number of slots, less one */
    u32 quick_clocks; /* clock_gettime of an id below this is only counted, which its thunk can do itself */
    u32 nonce;        /* in the marks of frames; new in each address space. 0 once every thread has been taken out */
};

/* In hook_layout.revision. The first release has a small number there, and nothing of what follows it. */
enum { LAYOUT_WITH_THUNKS = 0x6b6e6874 };

/* Python writes these, once for each vDSO image. */
struct hook_layout {
    u64 magic;
    u64 identity; /* a checksum of the code: equal ones can stand in for each other */
    u32 blind;    /* a bit for each function whose fallbacks cannot all be seen */
    u32 unused;
    u32 patches; /* the offset in the code of the list of struct patch */
    u32 patch_count;
    u32 revision;
    u32 thunks_size;
    u32 thunks_before; /* the offsets in the code of what the thunks replace, and of the thunks */
    u32 thunks_after;
    u32 thunks;                            /* this and the next two are offsets in the vDSO */
    u32 real[FUNCTION_COUNT];              /* where each function goes on; 0 if it is not hooked */
    u32 gate_returns[FUNCTION_COUNT];      /* where the gate returns to in each one's thunk */
    u32 fallback_syscalls[FUNCTION_COUNT]; /* by this ABI's numbers */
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

/* The assembler writes these: offsets in the code. They say what the gate has done at each of its instructions. */
struct gate_labels {
    u32 start;
    u32 has_room;    /* the stack pointer is the frame; no other register has changed */
    u32 has_saved;   /* the frame pointer is the frame, which holds the registers */
    u32 is_marked;   /* from here on, and in all the C, the frame is found by its mark */
    u32 is_unmarked; /* the stack pointer is the frame again */
    u32 returns;     /* the last instruction, with every register restored */
    /* x86-64 only: code for clock_gettime's thunk, with a gap for the function's own first instructions. */
    u32 quick_start;
    u32 quick_gap;
    u32 quick_gap_end;
    u32 quick_end;
};

struct config {
    struct hook_settings settings;
    struct hook_layout layout;
    struct gate_labels gate;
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

_Static_assert(offsetof(struct config, layout.magic) == 32 && offsetof(struct config, layout.identity) == 40 &&
                   offsetof(struct config, layout.patches) == 56 && offsetof(struct config, layout.patch_count) == 60 &&
                   sizeof(struct patch) == 24,
               "these are the same in every release, so that each can undo the patches of any other");

#endif
