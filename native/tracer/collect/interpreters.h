/* Find out how to read a CPython. Owns the arena's interpreters. */
#ifndef COLLECT_INTERPRETERS_H
#define COLLECT_INTERPRETERS_H

#include "protocol/cpython.h"
#include "tracer/collect/region.h"

/* A thread that waits inside the interpreter. */
struct python_thread {
    int tid;
    word thread_pointer;
    bool is_interrupted; /* by a signal, so its frames may be half changed */
};

/* NULL if it cannot be read, or not yet. */
const struct interpreter *study_interpreter(struct context *context, struct arena *arena, u32 number,
                                            struct python_thread thread);

#endif
