/* Run the command on other clocks. The hook answers its reads, and this translates the syscalls that deal in time. */
#ifndef WARP_FEATURE_H
#define WARP_FEATURE_H

#include "tracer/process/feature.h"

extern const struct feature warp_feature;

#endif
