/* Notices the tasks that ptrace does not report, because they were cloned with CLONE_UNTRACED.
 *
 * While such a child exists, it is in its parent's list of children. Once the parent has waited for it, the kernel has
 * added its page faults to the parent's total for reaped children. We see every traced child end, so we know how large
 * that total may be. Every child takes at least one fault, so a larger total proves a child that we never saw. */
#ifndef UNSEEN_CHILDREN_H
#define UNSEEN_CHILDREN_H

#include "tracer/process/session.h"

extern const struct feature children_feature;

#endif
