/* Read and write a task's memory. A fault is a failure here, never a signal. */
#ifndef TARGET_REMOTE_H
#define TARGET_REMOTE_H

#include "protocol/types.h"

/* Reads through any protection. */
bool peek(int tid, word address, void *to, size_t size);

/* As much as the task itself could read, from the start. Returns how many bytes that is. */
size_t peek_some(int tid, word address, void *to, size_t size);

/* A signed integer of 4 or 8 bytes; 0 if it cannot be read. */
i64 peek_integer(int tid, word address, u32 size);

/* By the task itself, so not a guard page. */
bool is_readable(int tid, word address);

/* Writes through read-only protection, into the process's private copy of the page. The task must be stopped. */
bool poke(int tid, word address, const void *from, size_t size);

/* Only where the task itself could write, so not into a guard page. */
void poke_if_writable(int tid, word address, const void *from, size_t size);

#endif
