/* Memory that is always there: without it the tracer ends, and Python tells the user by the exit status. */
#ifndef COMMON_MEMORY_H
#define COMMON_MEMORY_H

#include <stddef.h>

/* Filled with zeros. */
__attribute__((returns_nonnull, malloc)) void *allocate(size_t size);
__attribute__((returns_nonnull)) void *reallocate(void *memory, size_t size);

#endif
