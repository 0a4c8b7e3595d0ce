#include "tracer/process/feature.h"

#include <stdlib.h>

#include "common/memory.h"

struct feature_states {
    const struct feature *owners[MOST_FEATURES];
    void *memory[MOST_FEATURES];
};

struct feature_states *new_feature_states(void) {
    return allocate(sizeof(struct feature_states));
}

void free_feature_states(struct feature_states *states) {
    for (size_t i = 0; i < MOST_FEATURES; i++) {
        free(states->memory[i]);
    }
    free(states);
}

void *state_of_feature(struct feature_states *states, const struct feature *owner, size_t size) {
    size_t place = 0;
    while (states->owners[place] != NULL && states->owners[place] != owner) {
        place++;
    }
    if (states->owners[place] == NULL) {
        states->owners[place] = owner;
        states->memory[place] = allocate(size);
    }
    return states->memory[place];
}
