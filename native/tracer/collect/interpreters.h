/* Find out how to read a CPython. Owns the arena's interpreters. */
#ifndef COLLECT_INTERPRETERS_H
#define COLLECT_INTERPRETERS_H

#include "protocol/cpython.h"
#include "tracer/collect/questions.h"

/* A thread of the interpreter. The inquiry has its id. */
struct python_thread {
    u32 space; /* its slot */
    word thread_pointer;
    bool is_running; /* or stopped at any instruction, so its frames may be half changed */
};

/* Does nothing once it has been studied. Without a `layout`, it asks Python for one. */
void study_interpreter(const struct inquiry *inquiry, u32 number, struct python_thread thread,
                       const struct cpython_layout *layout);

bool is_studied(const struct arena *arena, u32 number);

/* NULL if it cannot be read, or not yet. */
const struct interpreter *interpreter_if_readable(const struct arena *arena, u32 number);

/* The address of the thread's state in a readable interpreter; 0 if it has none. */
word state_of_thread(int tid, word thread_pointer, const struct interpreter *interpreter);

#endif
