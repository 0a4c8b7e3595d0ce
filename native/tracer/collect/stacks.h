/* Read a stack back from the hook's tree of nodes. */
#ifndef COLLECT_STACKS_H
#define COLLECT_STACKS_H

#include "protocol/arena.h"

/* Outermost first. If it ends early, the first frame says why. */
struct stack {
    u32 depth;
    u32 frames[DEEPEST_STACK + 1];
};

/* Node 0 means that there was no room for the stack, and gives FRAME_LOST. */
void read_stack(const struct arena *arena, u32 node, struct stack *stack);

#endif
