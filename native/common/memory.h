/* Allocation that never returns NULL. If memory runs out, the program exits with EXIT_NO_MEMORY, and Python tells the
 * user. The caller frees the memory with free(). */
#ifndef COMMON_MEMORY_H
#define COMMON_MEMORY_H

#include <stddef.h>

/* The memory is filled with zeros. */
__attribute__((returns_nonnull, malloc)) void *allocate(size_t size);

__attribute__((returns_nonnull)) void *reallocate(void *memory, size_t size);

#endif
