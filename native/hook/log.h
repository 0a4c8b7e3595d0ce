/* Make the program's call with its time and values taken, and put the record into the ring. */
#ifndef HOOK_LOG_H
#define HOOK_LOG_H

#include "hook/real.h"

/* Fills in all of the frame's record but whose it is and its stack. */
void call_and_record(struct hook_frame *frame, u32 function, const word arguments[MOST_ARGUMENTS]);

/* The record is dropped if the ring stays full. */
void publish(struct hook_frame *frame);

#endif
