/* For --no-vdso: hides the vDSO from each new program, and records the syscalls that it makes in its place. */
#ifndef TIMELINE_HIDDEN_VDSO_H
#define TIMELINE_HIDDEN_VDSO_H

#include "tracer/process/session.h"

extern const struct feature hidden_vdso_feature;

#endif
