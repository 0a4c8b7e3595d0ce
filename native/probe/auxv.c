/* The probe's own auxiliary vector. */
#include "probe.h"

enum { AT_NULL = 0 };

struct auxv_entry {
    word type;
    word value;
};

static const struct auxv_entry *auxv;

void find_auxv(const char *const *environment) {
    while (*environment != NULL) {
        environment++;
    }
    auxv = (const struct auxv_entry *)(environment + 1);
}

word auxv_value(word type) {
    for (const struct auxv_entry *entry = auxv; entry->type != AT_NULL; entry++) {
        if (entry->type == type) {
            return entry->value;
        }
    }
    return 0;
}
