#include "tracer/sinks/log.h"

#include <errno.h>
#include <stdlib.h>

#include "common/memory.h"
#include "tracer/base/clock.h"
#include "tracer/collect/ring_reader.h"
#include "tracer/sinks/frame_texts.h"
#include "tracer/sinks/output.h"

/* After a round with this many records the next follows at once. */
enum { BUSY_ROUND = 4096, ACTIVE_PAUSE = 200 * MICROSECOND, IDLE_PAUSE = MILLISECOND };

struct source {
    struct source *next;
    struct source *next_busy; /* of those that still have records in this round */
    struct region *region;
    struct ring_reader reader;
    bool is_in_last_round;
    u64 latest_time;
};

struct thread_name {
    struct thread_name *next;
    int pid;
    struct thread_message thread;
};

struct log {
    struct context *context;
    struct source *arrivals;   /* atomic: the main thread pushes, and the log's thread takes them all */
    struct thread_name *names; /* the same */
    bool must_finish;          /* atomic: the main thread sets it */
    bool is_finished;          /* atomic, as the next: the log's thread sets it */
    bool has_coarse_times;
    u64 recent_time;
    struct source *sources;
    struct sink *sink;
    struct output output;
    struct frame_texts frame_texts;
};

/* The traced program can write anything into a ring. */
static bool is_well_formed(const struct record *record) {
    if (is_call(record->kind)) {
        return record->call.function < FUNCTION_COUNT;
    }
    if (record->kind == KIND_SYSCALL) {
        return record->syscall.abi < ABI_COUNT;
    }
    return record->kind == KIND_URING;
}

/* The hook knows only which functions are watched. */
static bool is_wanted(const struct filter *filter, const struct record *record) {
    if (!is_call(record->kind)) {
        return true;
    }
    u32 function = record->call.function;
    return passes_filter(filter, record->kind, function, takes_clock(function), record->call.clock.clock);
}

/* A coarse clock lags, but the call came after those before it in the ring. */
static u64 time_of(const struct source *source, const struct record *record) {
    if ((record->flags & RECORD_TIME_IS_COARSE) && record->time < source->latest_time) {
        return source->latest_time;
    }
    return record->time;
}

/* A process can enter another time namespace without a stop, and then reads a clock whose offset we do not know yet. */
static bool is_within_trace(struct log *log, u64 time) {
    if (time > log->recent_time) {
        log->recent_time = now();
    }
    return time >= log->context->settings.start_ns && time <= log->recent_time;
}

/* The rule server fills the node in, at the latest when the region is closed. */
static void await_stack(const struct log *log, const struct region *region, u32 node) {
    const struct node *awaited = &region->arena->node_table.nodes[node % NODE_ROOM];
    while (LOAD(awaited->frame) == FRAME_IS_AWAITED && !LOAD(region->is_closed) && !LOAD(log->must_finish)) {
        pause_for(ACTIVE_PAUSE);
    }
}

static void write_record(struct log *log, struct source *source, struct record record) {
    if (!is_well_formed(&record) || !is_wanted(&log->context->settings.filter, &record)) {
        return;
    }
    record.time = time_of(source, &record);
    if (!is_within_trace(log, record.time)) {
        record.time = source->latest_time;
        record.flags |= RECORD_TIME_IS_UNKNOWN;
    }
    u64 end = record.time;
    if (record.flags & RECORD_HAS_DURATION) {
        end += record.duration;
    }
    if (end > source->latest_time) {
        source->latest_time = end;
    }
    if (record.flags & RECORD_TIME_IS_COARSE) {
        STORE(log->has_coarse_times, true);
    }

    struct event event = {.record = &record, .program = &source->region->program};
    struct stack_texts spelt;
    size_t room = ROOM_FOR_EVENT;
    if (has_mode(log->context, MODE_STACK) && (record.kind == KIND_VDSO || record.kind == KIND_SYSCALL)) {
        struct stack stack;
        await_stack(log, source->region, stack_of(&record));
        read_stack(source->region->arena, stack_of(&record), &stack);
        spell_stack(&log->frame_texts, &stack, &spelt);
        event.stack = &spelt;
        room += ROOM_FOR_STACK;
    }
    struct line line = begin_record(&log->output, room);
    log->sink->put_event(log->sink, &line, &event);
    end_record(&log->output, line);
}

static void take_arrivals(struct log *log) {
    struct source *arrival = __atomic_exchange_n(&log->arrivals, NULL, __ATOMIC_ACQUIRE);
    while (arrival != NULL) {
        struct source *next = arrival->next;
        arrival->next = log->sources;
        log->sources = arrival;
        arrival = next;
    }
}

/* Returns the list of busy sources. */
static struct source *begin_rounds(struct log *log, bool is_last) {
    struct source *busy = NULL;
    for (struct source *source = log->sources; source != NULL; source = source->next) {
        source->is_in_last_round = is_last || LOAD(source->region->is_closed);
        begin_round(&source->reader, source->is_in_last_round);
        struct record late;
        while (take_late_record(&source->reader, &late)) {
            write_record(log, source, late);
        }
        source->next_busy = busy;
        busy = source;
    }
    return busy;
}

/* False if no source has a record left. Those without one leave the list. */
static bool write_earliest_record(struct log *log, struct source **busy) {
    struct source *first = NULL;
    const struct record *earliest = NULL;
    struct source **link = busy;
    while (*link != NULL) {
        struct source *source = *link;
        const struct record *record = next_record(&source->reader);
        if (record == NULL) {
            *link = source->next_busy;
            continue;
        }
        if (first == NULL || time_of(source, record) < time_of(first, earliest)) {
            first = source;
            earliest = record;
        }
        link = &source->next_busy;
    }
    if (first == NULL) {
        return false;
    }
    write_record(log, first, *earliest);
    pass_record(&first->reader);
    return true;
}

static void drop_ended_sources(struct log *log) {
    struct source **link = &log->sources;
    while (*link != NULL) {
        struct source *source = *link;
        if (source->is_in_last_round) {
            *link = source->next;
            release_region(source->region);
            free(source);
        } else {
            link = &source->next;
        }
    }
}

static void write_thread_names(struct log *log, struct thread_name *name) {
    while (name != NULL) {
        struct thread_name *next = name->next;
        struct line line = begin_record(&log->output, ROOM_FOR_EVENT);
        log->sink->put_thread_name(log->sink, &line, name->pid, &name->thread);
        end_remark(&log->output, line);
        free(name);
        name = next;
    }
}

/* All that the rings hold now. Returns how many records that was. */
static size_t drain_once(struct log *log, bool is_last) {
    struct thread_name *names = __atomic_exchange_n(&log->names, NULL, __ATOMIC_ACQUIRE);
    take_arrivals(log);
    struct source *busy = begin_rounds(log, is_last);
    size_t written = 0;
    while (write_earliest_record(log, &busy)) {
        written++;
    }
    write_thread_names(log, names);
    drop_ended_sources(log);
    return written;
}

static int ask_for_file(struct log *log) {
    i32 error = EAGAIN;
    link_ask_into(&log->context->link, MESSAGE_OPEN_LOG, NULL, 0, (struct bytes){&error, sizeof error});
    return error;
}

/* The file may hold an earlier report, which Python removes only once it knows that the run is not refused. Until then
 * the records wait in their rings. Returns 0, or the errno for which nothing may be written. */
static int wait_for_file(struct log *log) {
    while (!LOAD(log->must_finish)) {
        if (LOAD(log->arrivals) != NULL) {
            int error = ask_for_file(log);
            if (error != EAGAIN) {
                return error;
            }
        }
        pause_for(IDLE_PAUSE);
    }
    return ask_for_file(log);
}

static void write_until_finished(struct log *log) {
    while (!LOAD(log->must_finish)) {
        size_t written = drain_once(log, false);
        if (written >= BUSY_ROUND) {
            continue;
        }
        flush_output(&log->output);
        if (written > 0) {
            pause_for(ACTIVE_PAUSE);
        } else {
            pause_for(IDLE_PAUSE);
        }
    }
    drain_once(log, true);
    flush_output(&log->output);
}

static void *drain(void *argument) {
    struct log *log = argument;
    int error = 0;
    if (log->context->settings.log_must_wait) {
        error = wait_for_file(log);
    }
    if (error != EAGAIN) {
        STORE(log->output.error, error);
        write_until_finished(log);
    }
    STORE(log->is_finished, true);
    return NULL;
}

static struct sink *new_sink(const struct settings *settings, const struct names *names) {
    switch (settings->format) {
    case FORMAT_JSON:
        return new_json_sink(settings, names);
    case FORMAT_PERFETTO:
        return new_perfetto_sink(settings, names);
    default:
        return new_text_sink(settings, names);
    }
}

struct log *start_log(struct context *context) {
    struct log *log = allocate(sizeof *log);
    log->context = context;
    log->sink = new_sink(&context->settings, &context->names);
    log->frame_texts.link = &context->link;
    open_output(&log->output, context->settings.output);
    start_thread(context, drain, log);
    return log;
}

void add_to_log(struct log *log, struct region *region) {
    struct source *source = allocate(sizeof *source);
    hold_region(region);
    source->region = region;
    source->reader.ring = &region->arena->ring;
    source->latest_time = now();
    do {
        source->next = LOAD(log->arrivals);
    } while (!SWAP_IF(log->arrivals, source->next, source));
}

void name_thread_in_log(struct log *log, int pid, const struct thread_message *thread) {
    if (log->sink->put_thread_name == NULL) {
        return;
    }
    struct thread_name *name = allocate(sizeof *name);
    name->pid = pid;
    name->thread = *thread;
    do {
        name->next = LOAD(log->names);
    } while (!SWAP_IF(log->names, name->next, name));
}

void finish_log(struct log *log) {
    STORE(log->must_finish, true);
}

bool is_log_finished(const struct log *log) {
    return LOAD(log->is_finished);
}

struct log_outcome outcome_of_log(const struct log *log) {
    return (struct log_outcome){
        .records_written = LOAD(log->output.records_written),
        .error = LOAD(log->output.error),
        .has_coarse_times = LOAD(log->has_coarse_times),
    };
}
