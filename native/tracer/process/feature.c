#include "tracer/process/feature.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

enum { MOST_STATES = 16 };

struct feature_states {
    const struct state_key *keys[MOST_STATES];
    void *memory[MOST_STATES];
};

static bool has_handler(const struct feature *feature, size_t offset) {
    void *handler = NULL;
    memcpy(&handler, (const u8 *)feature + offset, sizeof handler);
    return handler != NULL;
}

const struct feature *next_feature(const struct features *features, const struct feature *previous, size_t handler) {
    bool is_past_previous = previous == NULL;
    for (const struct feature *const *each = features->list; *each != NULL; each++) {
        if (is_past_previous && has_handler(*each, handler)) {
            return *each;
        }
        is_past_previous |= *each == previous;
    }
    return NULL;
}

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
        if (place == MOST_STATES) {
            abort(); /* a new feature needs a larger MOST_STATES */
        }
    }
    if (states->keys[place] == NULL) {
        states->keys[place] = key;
        states->memory[place] = allocate(key->size);
    }
    return states->memory[place];
}
