/* Answer a program's clock reads from the warp. The true time never reaches the program's memory. */
#ifndef HOOK_WARP_H
#define HOOK_WARP_H

#include "hook/machine.h"

/* For a call or a fallback, with the result of enter_hook(). */
bool enter_warp(struct hook_frame *frame, u32 function);

#endif
