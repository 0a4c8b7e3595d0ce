/* A format of the log. A sink turns events into bytes and does nothing else: it owns only what it must remember from
 * one event to the next. The log's thread is its only user. */
#ifndef SINKS_SINK_H
#define SINKS_SINK_H

#include "tracer/sinks/line.h"

/* Innermost first, each as Python has spelt it for this format. If the stack ends early, the last says why. */
struct stack_texts {
    u32 depth;
    bool is_complete;
    const char *frames[DEEPEST_STACK + 1];
};

/* The record has been checked, and its time is by the tracer's clock. */
struct event {
    const struct record *record;
    const struct program_message *program;
    const struct stack_texts *stack; /* NULL if none was taken */
};

/* The room that any sink needs for an event, and on top of that for its stack. */
enum { ROOM_FOR_EVENT = 1024, ROOM_FOR_STACK = (DEEPEST_STACK + 1) * (LONGEST_FRAME_TEXT + 1) };

/* The first member of each format's own struct. It is freed with free(). */
struct sink {
    void (*put_event)(struct sink *sink, struct line *line, const struct event *event);
    /* After a thread's last event. NULL in a format that does not name threads. */
    void (*put_thread_name)(struct sink *sink, struct line *line, int pid, const struct thread_message *thread);
    const struct settings *settings;
    const struct names *names;
};

struct sink *new_text_sink(const struct settings *settings, const struct names *names);
struct sink *new_json_sink(const struct settings *settings, const struct names *names);
struct sink *new_perfetto_sink(const struct settings *settings, const struct names *names);

#endif
