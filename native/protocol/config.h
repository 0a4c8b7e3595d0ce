/* The start of the hook's code mapping: what the hook is to do, and how it was fitted to this vDSO.
 * The mapping is private and read-only, so the traced program does not overwrite it by accident. */
#ifndef PROTOCOL_CONFIG_H
#define PROTOCOL_CONFIG_H

#include "protocol/functions.h"

/* Marks a config and an arena. */
enum { MAGIC = 0x65706f63736f7364 };

/* By which an arena is found among a process's mappings. */
#define MEMFD_NAME "vdsoscope"

enum { CODE_MAPPING_SIZE = 1 << 16, MOST_PATCHES = 128, PATCH_ROOM = 8 };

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
    u32 quick_clocks; /* clock_gettime of an id below this is only counted, which the gate can do itself */
    u32 unused;
};

/* Python writes these, once for each vDSO image. Offsets are from the start of the mapping. */
struct hook_layout {
    u64 magic;
    u64 identity; /* a checksum of the code: equal ones can stand in for each other */
    u32 blind;    /* a bit for each function whose fallbacks cannot all be seen */
    u32 unused;
    u32 patches; /* the offset of the list of struct patch */
    u32 patch_count;
    u32 real[FUNCTION_COUNT];              /* the offset at which each function goes on; 0 if it is not hooked */
    u32 fallback_syscalls[FUNCTION_COUNT]; /* by this ABI's numbers */
};

struct config {
    struct hook_settings settings;
    struct hook_layout layout;
    u8 memfd_name[16]; /* the tracer, before the set-up passes it to memfd_create */
};

/* One change to the vDSO. The list lies in the process, so that a later tracer can undo what a killed one has left. */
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
