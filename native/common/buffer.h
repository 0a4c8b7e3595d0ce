/* An array of bytes that grows at its end. A buffer that is filled with zeros is empty. */
#ifndef COMMON_BUFFER_H
#define COMMON_BUFFER_H

#include <stddef.h>

struct buffer {
    char *bytes;
    size_t size;
    size_t capacity;
};

/* This may move the bytes that the buffer already holds. */
void buffer_append(struct buffer *buffer, const void *bytes, size_t size);

/* Frees the bytes, and leaves the buffer empty and ready for use. */
void buffer_free(struct buffer *buffer);

#endif
