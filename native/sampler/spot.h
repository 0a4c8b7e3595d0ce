/* What a sample says of the vDSO. Of the stack's bytes, only pointers into the vDSO leave the sampler. */
#ifndef SAMPLER_SPOT_H
#define SAMPLER_SPOT_H

#include "sampler/events.h"
#include "sampler/proc.h"

/* False if the thread was not in `vdso`, and had not entered the kernel from there. */
bool find_spot(const struct sample_record *sample, struct range vdso, struct spot *spot);

#endif
