/* Answer the syscalls that read, set or adjust a clock. None of them ever reaches the machine's. */
#ifndef WARP_READS_H
#define WARP_READS_H

#include "tracer/warp/call.h"

void answer_read(struct call *call);
void answer_setting(struct call *call);
void answer_adjustment(struct call *call);

#endif
