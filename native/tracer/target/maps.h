/* A task's mappings at one moment, in order of address. Owns the text that their names point into. */
#ifndef TARGET_MAPS_H
#define TARGET_MAPS_H

#include "protocol/types.h"

struct mapping {
    word start;
    word end;
    word offset;
    word inode;
    bool is_readable;
    bool is_writable;
    bool is_executable;
    const char *name;
};

struct maps {
    struct mapping *list;
    size_t count; /* 0 if they cannot be read */
    char *text;
};

struct maps read_maps(int tid);
void free_maps(struct maps *maps);

/* NULL if nothing is mapped there. */
const struct mapping *mapping_at(const struct maps *maps, word address);

#endif
