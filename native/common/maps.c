#include "common/maps.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "common/proc.h"

enum { SHORTEST_LINE = 32, FIELDS_READ = 5 };

static bool parse_mapping(const char *line, struct mapping *mapping) {
    char permissions[sizeof "rwxp"];
    int name_at = 0;
    if (sscanf(line, "%lx-%lx %4s %lx %*s %lu %n", &mapping->start, &mapping->end, permissions, &mapping->offset,
               &mapping->inode, &name_at) != FIELDS_READ) {
        return false;
    }
    mapping->is_readable = strchr(permissions, 'r') != NULL;
    mapping->is_writable = strchr(permissions, 'w') != NULL;
    mapping->is_executable = strchr(permissions, 'x') != NULL;
    mapping->name = line + name_at;
    return true;
}

struct maps read_maps(int tid) {
    size_t size = 0;
    struct maps maps = {.text = proc_read(tid, "maps", &size)};
    maps.list = allocate((size / SHORTEST_LINE + 1) * sizeof *maps.list);
    char *rest = maps.text;
    while (rest != NULL) {
        if (parse_mapping(strsep(&rest, "\n"), &maps.list[maps.count])) {
            maps.count++;
        }
    }
    return maps;
}

void free_maps(struct maps *maps) {
    free(maps->list);
    free(maps->text);
}
