/* With --files: a stamp that falls within the run is true on disk, and warped for the program. Owns the history of
 * the wall clock. */
#ifndef WARP_FILES_H
#define WARP_FILES_H

#include "tracer/warp/call.h"

/* The wall clock has got a new map. */
void note_wall_clock(struct session *session);

void translate_read_stamps(struct call *call);
void translate_set_stamps(struct call *call);

#endif
