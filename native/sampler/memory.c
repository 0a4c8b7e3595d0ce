#include "sampler/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

void *allocate_zeroed(size_t count, size_t size) {
    void *memory = calloc(count + 1, size); /* a request for nothing may give NULL */
    if (memory == NULL) {
        exit(ENOMEM);
    }
    return memory;
}

void append(struct buffer *buffer, const void *bytes, size_t size) {
    if (size == 0) {
        return;
    }
    if (buffer->bytes == NULL || buffer->size + size > buffer->capacity) {
        buffer->capacity = 2 * (buffer->size + size);
        char *larger = realloc(buffer->bytes, buffer->capacity);
        if (larger == NULL) {
            exit(ENOMEM);
        }
        buffer->bytes = larger;
    }
    memcpy(buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
}

void release(struct buffer *buffer) {
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}
