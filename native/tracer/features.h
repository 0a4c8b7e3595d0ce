/* The one place that knows every feature by name. */
#ifndef FEATURES_H
#define FEATURES_H

#include "tracer/process/feature.h"

struct features choose_features(const struct settings *settings);

#endif
