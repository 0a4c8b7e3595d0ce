/* A stopped thread may be among the bytes that a patch replaces, or return there from a signal handler.
 * Send it to the copies of those instructions. */
#ifndef PATCH_MOVE_OUT_H
#define PATCH_MOVE_OUT_H

#include "tracer/patch/plans.h"
#include "tracer/patch/restore.h"
#include "tracer/target/maps.h"

void move_out_of_patches(int tid, const struct plan *plan, const struct placement *placement, const struct maps *maps);

#endif
