#include "tracer/process/feature.h"

#include <stdlib.h>

#include "common/memory.h"

enum { MOST_STATES = 16 };

struct feature_states {
    const struct state_key *keys[MOST_STATES];
    void *memory[MOST_STATES];
};

struct feature_states *new_feature_states(void) {
    return allocate(sizeof(struct feature_states));
}

void free_feature_states(struct feature_states *states) {
    for (size_t i = 0; i < MOST_STATES; i++) {
        free(states->memory[i]);
    }
    free(states);
}

void *state_of_feature(struct feature_states *states, const struct state_key *key) {
    size_t place = 0;
    while (states->keys[place] != NULL && states->keys[place] != key) {
        place++;
    }
    if (states->keys[place] == NULL) {
        states->keys[place] = key;
        states->memory[place] = allocate(key->size);
    }
    return states->memory[place];
}
