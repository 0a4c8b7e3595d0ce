#include "tracer/target/maps.h"

const struct mapping *mapping_at(const struct maps *maps, word address) {
    size_t low = 0;
    size_t high = maps->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (address < maps->list[middle].start) {
            high = middle;
        } else if (address >= maps->list[middle].end) {
            low = middle + 1;
        } else {
            return &maps->list[middle];
        }
    }
    return NULL;
}
