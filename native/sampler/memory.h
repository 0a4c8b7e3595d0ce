/* Allocation that cannot fail: without memory the sampler ends, and Python says so. */
#ifndef SAMPLER_MEMORY_H
#define SAMPLER_MEMORY_H

#include <stddef.h>

/* Bytes that grow at the end. All zeros is an empty one. */
struct buffer {
    char *bytes;
    size_t size;
    size_t capacity;
};

void *allocate_zeroed(size_t count, size_t size);
void append(struct buffer *buffer, const void *bytes, size_t size);
void release(struct buffer *buffer);

#endif
