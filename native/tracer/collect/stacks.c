#include "tracer/collect/stacks.h"

void read_stack(const struct arena *arena, u32 node, struct stack *stack) {
    stack->depth = 0;
    while (node != 0 && node < NODE_ROOM && stack->depth < LENGTH_OF(stack->frames)) {
        struct node copy = arena->node_table.nodes[node];
        stack->frames[stack->depth] = copy.frame;
        stack->depth++;
        node = copy.inner;
    }
    if (stack->depth == 0) {
        stack->frames[0] = FRAME_LOST;
        stack->depth = 1;
    }
}
