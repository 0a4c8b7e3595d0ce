#include "common/memory.h"

#include <stdlib.h>
#include <unistd.h>

#include "protocol/messages.h"

static void *required(void *memory) {
    if (memory == NULL) {
        _exit(TRACER_EXIT_NO_MEMORY);
    }
    return memory;
}

/* One byte more, as a size of 0 may give NULL. */
void *allocate(size_t size) {
    return required(calloc(1, size + 1));
}

void *reallocate(void *memory, size_t size) {
    return required(realloc(memory, size + 1));
}
