/* Each function's own formatting: its arguments as strace would show them, and its outputs as JSON. */
#ifndef SINKS_VALUES_H
#define SINKS_VALUES_H

#include "tracer/sinks/line.h"

/* What stands between the parentheses. "..." stands for what the record lacks, or has no formatting for. */
void put_arguments(struct line *line, const struct names *names, const struct record *record);

/* An object, which is empty unless the call has succeeded. */
void put_json_value(struct line *line, const struct record *record);

#endif
