/* For --all: records the operations behind io_uring_enter. To read them, it follows the syscalls that make, map, name,
 * resize and end a ring. */
#ifndef URING_FEATURE_H
#define URING_FEATURE_H

#include "tracer/process/session.h"

extern const struct feature uring_feature;

#endif
