/* The log's buffer. It is written in whole records, which keeps them apart from the program's own output.
 * The log's thread owns it; others only load the two atomic fields. */
#ifndef SINKS_OUTPUT_H
#define SINKS_OUTPUT_H

#include "tracer/sinks/line.h"

enum { OUTPUT_ROOM = 1 << 19 };

struct output {
    int file;
    bool shares_pipe;    /* with the program's stderr */
    int error;           /* atomic: the errno after which nothing more is written */
    u64 records_written; /* atomic */
    size_t records_waiting;
    size_t used;
    char buffer[OUTPUT_ROOM];
};

void open_output(struct output *output, int file);

/* A line with room for `size` bytes, to be ended before the next begins. */
struct line begin_record(struct output *output, size_t size);
void end_record(struct output *output, struct line line);

/* For a line that is no event, and so is not counted as written. */
void end_remark(struct output *output, struct line line);

/* Waits for as long as the file's reader takes. */
void flush_output(struct output *output);

#endif
