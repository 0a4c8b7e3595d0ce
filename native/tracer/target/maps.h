/* Finds an address among a task's mappings. common/maps.h reads them. */
#ifndef TARGET_MAPS_H
#define TARGET_MAPS_H

#include "common/maps.h"

/* Returns NULL if nothing is mapped at the address. */
const struct mapping *mapping_at(const struct maps *maps, word address);

#endif
