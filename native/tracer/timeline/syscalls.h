/* For --all: records every syscall that is not the fallback of a hooked vDSO call. */
#ifndef TIMELINE_SYSCALLS_H
#define TIMELINE_SYSCALLS_H

#include "tracer/process/session.h"

extern const struct feature syscalls_feature;

#endif
