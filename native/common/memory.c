#include "common/memory.h"

#include <stdlib.h>
#include <unistd.h>

#include "protocol/types.h"

static void *required(void *memory) {
    if (memory == NULL) {
        _exit(EXIT_NO_MEMORY);
    }
    return memory;
}

/* Both functions ask for one byte more, because libc may return NULL for a size of 0. */
void *allocate(size_t size) {
    return required(calloc(1, size + 1));
}

void *reallocate(void *memory, size_t size) {
    return required(realloc(memory, size + 1));
}
