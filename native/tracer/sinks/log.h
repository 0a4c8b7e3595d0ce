/* Empty the regions' rings into a sink, the earliest record first. The log has a thread of its own, so that a slow
 * file never delays a ptrace stop. That thread owns the readers, the sink and the output; the main thread calls what
 * is declared here. */
#ifndef SINKS_LOG_H
#define SINKS_LOG_H

#include "tracer/collect/region.h"

struct log;

struct log_outcome {
    u64 records_written;
    int error;
    bool has_coarse_times;
};

/* The thread inherits the caller's signal mask. */
struct log *start_log(struct context *context);

/* The log holds the region, until it is closed and its ring is empty. */
void add_to_log(struct log *log, struct region *region);

/* Once a thread has made its last call. Its name may have changed until then. */
void name_thread_in_log(struct log *log, int pid, const struct thread_message *thread);

/* Tell the thread to write what is left, and end. */
void finish_log(struct log *log);
bool is_log_finished(const struct log *log);

struct log_outcome outcome_of_log(const struct log *log);

#endif
