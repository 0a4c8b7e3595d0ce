/* Keeps the hook in every address space: installs it, hands it to forks, checks it, and removes it. */
#ifndef HOOKING_FEATURE_H
#define HOOKING_FEATURE_H

#include "tracer/process/session.h"

extern const struct feature hooking_feature;

#endif
