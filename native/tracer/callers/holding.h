/* Put a thread to sleep while it waits for the answer to its walk request. It can only spin by itself, so this stops
 * it with ptrace, and resumes it when the answer has come. */
#ifndef CALLERS_HOLDING_H
#define CALLERS_HOLDING_H

#include "tracer/process/feature.h"

extern const struct feature holding_feature;

#endif
