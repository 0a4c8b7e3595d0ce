#include "tracer/base/names.h"

void names_add(struct names *names, const struct name *list, size_t count) {
    for (const struct name *name = list; name < list + count; name++) {
        if (name->table < NAME_TABLE_COUNT && name->number < NAMES_PER_TABLE && name->size <= NAME_ROOM) {
            names->tables[name->table][name->number] = name;
        }
    }
}

const struct name *name_of(const struct names *names, enum name_table table, u64 number) {
    if (number >= NAMES_PER_TABLE) {
        return NULL;
    }
    return names->tables[table][number];
}
