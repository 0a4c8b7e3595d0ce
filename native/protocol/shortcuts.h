/* What a walk to a caller has depended on, so that a later call can check that in place of walking. Only the hook uses
 * them; see hook/shortcuts.h. */
#ifndef PROTOCOL_SHORTCUTS_H
#define PROTOCOL_SHORTCUTS_H

#include "protocol/types.h"

enum { SHORTCUT_ROOM = 1 << 13, SIGNPOST_BITS = 14, SIGNPOST_SPACE_SHIFT = 20, WAYS_PER_SIGNPOST = 4 };
enum { MOST_WRAPPERS = 4, MOST_LASTING_CHECKS = 7 };

/* What a place held. In a list of these, the first with place 0 is the end. */
struct check {
    u64 place;
    u64 value;
};

/* The walk has ended in CPython's own code, and the caller is to be read from the interpreter at each call. */
enum { CALLER_IS_IN_PYTHON = 1 << 29 };

/* It never changes once it is in the table, and any thread of the arena may use it. What is on the stack is given by
 * its distance from the anchor, so it holds at any depth. */
struct shortcut {
    u64 return_address; /* the call's own */
    u32 caller;         /* a frame, or CALLER_IS_IN_PYTHON and a rule's place */
    u32 view;           /* the address space's: two that were forked can count as many loads, of different libraries */
    struct check return_addresses[MOST_WRAPPERS]; /* the wrappers' */
    struct check frame_pointers[MOST_WRAPPERS];   /* by which those were found */
    /* The loader's count, and the code before return addresses, in the order of the walk. */
    struct check lasting[MOST_LASTING_CHECKS];
};

/* Guesses for the calls that are made at one depth of a stack, the latest first. Each has the place of a shortcut in
 * its upper half and that of an entry in its lower; 0 for none. Any thread may overwrite them at any time. */
struct signpost {
    u32 ways[WAYS_PER_SIGNPOST];
};

enum {
    WAY_SHIFT = 16,
    WAY_IS_TO_WALK = 1, /* names no shortcut: a call from here has been found to have none, so none is looked for */
};

struct shortcut_table {
    struct shortcut shortcuts[SHORTCUT_ROOM];
    u32 index[2 * SHORTCUT_ROOM];
    struct signpost signposts[1 << SIGNPOST_BITS];
} __attribute__((aligned(SMALLEST_PAGE)));

_Static_assert(SMALLEST_PAGE % sizeof(struct shortcut) == 0,
               "a detach empties pages under a thread that could not be taken out, and must empty a shortcut at once");

#endif
