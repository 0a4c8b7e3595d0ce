/* Records the calls to x86-64's vsyscall page. They enter the kernel by a page fault, which only seccomp sees. */
#ifndef TIMELINE_VSYSCALLS_H
#define TIMELINE_VSYSCALLS_H

#include "tracer/process/session.h"

extern const struct feature vsyscalls_feature;

#endif
