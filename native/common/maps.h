/* Reads /proc/TID/maps: a task's mappings at one moment, in order of address. */
#ifndef COMMON_MAPS_H
#define COMMON_MAPS_H

#include "protocol/types.h"

struct mapping {
    word start;
    word end;
    word offset;
    word inode;
    bool is_readable;
    bool is_writable;
    bool is_executable;
    const char *name; /* a path, a label such as "[vdso]", or "" */
};

struct maps {
    struct mapping *list;
    size_t count; /* 0 if the file cannot be read */
    char *text;   /* the names point into this */
};

struct maps read_maps(int tid);
void free_maps(struct maps *maps);

#endif
