#include "tracer/sinks/frame_texts.h"

static const char *text_of(struct frame_texts *texts, u32 frame) {
    if (frame >= MOST_FRAMES) {
        frame = FRAME_LOST;
    }
    if (texts->by_frame[frame] == NULL) {
        struct frame_text_message question = {.frame = frame};
        struct bytes answer = link_ask(texts->link, MESSAGE_FRAME_TEXT, &question, sizeof question);
        if (answer.start == NULL) {
            return "";
        }
        texts->by_frame[frame] = answer.start;
        if (answer.size > LONGEST_FRAME_TEXT) {
            texts->by_frame[frame][LONGEST_FRAME_TEXT] = '\0';
        }
    }
    return texts->by_frame[frame];
}

void spell_stack(struct frame_texts *texts, const struct stack *stack, struct stack_texts *spelt) {
    spelt->depth = stack->depth;
    spelt->is_complete = stack->frames[0] >= FRAME_FIRST_REAL;
    for (u32 i = 0; i < stack->depth; i++) {
        spelt->frames[i] = text_of(texts, stack->frames[stack->depth - 1 - i]);
    }
}
