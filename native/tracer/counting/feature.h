/* Adds up what the hooks have counted and the CPU time of their processes, and tells Python. */
#ifndef COUNTING_FEATURE_H
#define COUNTING_FEATURE_H

#include "tracer/process/session.h"

extern const struct feature counting_feature;

struct interval_message times_so_far(const struct session *session);

#endif
