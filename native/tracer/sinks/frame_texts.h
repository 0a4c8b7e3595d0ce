/* Frames as the log shows them. Python is asked once for each. The log's thread owns the answers. */
#ifndef SINKS_FRAME_TEXTS_H
#define SINKS_FRAME_TEXTS_H

#include "tracer/base/link.h"
#include "tracer/collect/stacks.h"
#include "tracer/sinks/sink.h"

enum { MOST_FRAMES = 1 << 20 };

struct frame_texts {
    struct link *link;
    char *by_frame[MOST_FRAMES];
};

void spell_stack(struct frame_texts *texts, const struct stack *stack, struct stack_texts *spelt);

#endif
