#include "tracer/collect/executables.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "common/memory.h"
#include "common/proc.h"

static void add_path(struct executables *known, const char *path) {
    size_t size = strlen(path) + 1;
    char *copy = allocate(size);
    memcpy(copy, path, size);
    known->paths = (char **)reallocate((void *)known->paths, (known->count + 1) * sizeof *known->paths);
    known->paths[known->count] = copy;
    known->count++;
}

u32 number_executable(struct executables *known, struct context *context, int tid) {
    struct {
        struct executable_message head;
        char path[PATH_MAX];
    } message = {0};
    char link_path[PROC_PATH_ROOM];
    proc_path(link_path, tid, "exe");
    ssize_t length = readlink(link_path, message.path, sizeof message.path - 1);
    if (length <= 0) {
        return 0;
    }
    for (u32 i = 0; i < known->count; i++) {
        if (strcmp(known->paths[i], message.path) == 0) {
            return i + 1;
        }
    }
    add_path(known, message.path);
    message.head.executable = known->count;
    link_tell(&context->link, MESSAGE_EXECUTABLE, &message, sizeof message.head + length);
    return known->count;
}
