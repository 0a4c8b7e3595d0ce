/* What the main thread does for the modes that walk stacks. The walks themselves are the rule server's. */
#ifndef CALLERS_FEATURE_H
#define CALLERS_FEATURE_H

#include "tracer/process/feature.h"

extern const struct feature callers_feature;

#endif
