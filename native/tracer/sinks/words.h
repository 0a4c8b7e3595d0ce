/* What every format says of an event in the same words. */
#ifndef SINKS_WORDS_H
#define SINKS_WORDS_H

#include "tracer/sinks/sink.h"

/* As users know it: a syscall in the place of a hidden vDSO is a syscall. */
const char *kind_name(enum kind kind);

/* The function, syscall or operation. */
void put_event_name(struct line *line, const struct names *names, const struct record *record);

bool has_clock(const struct record *record);

/* Of a record that has a clock. */
void put_clock_name(struct line *line, const struct names *names, const struct record *record);

/* For a format whose frames bring their own line breaks. */
void put_stack_lines(struct line *line, const struct stack_texts *stack);

#endif
