/* Search the memory that a stopped process has written, word by word. Owns nothing. */
#ifndef TARGET_MEMORY_SCAN_H
#define TARGET_MEMORY_SCAN_H

#include "tracer/target/maps.h"

struct memory_query {
    u32 word_size;
    bool (*is_in_scope)(const struct memory_query *query, const struct mapping *mapping);
    bool (*is_match)(const struct memory_query *query, word address, word value);
};

/* False only if every word in scope was read, and none matched. The process stands still meanwhile, so a very large one
 * is not searched to its end. */
bool may_have_match(int tid, const struct maps *maps, const struct memory_query *query);

#endif
