#include "common/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

void buffer_append(struct buffer *buffer, const void *bytes, size_t size) {
    if (size == 0) {
        return;
    }
    if (buffer->bytes == NULL || buffer->size + size > buffer->capacity) {
        buffer->capacity = 2 * (buffer->size + size);
        buffer->bytes = reallocate(buffer->bytes, buffer->capacity);
    }
    memcpy(buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
}

void buffer_free(struct buffer *buffer) {
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}
