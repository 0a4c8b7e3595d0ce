/* Make the program's call with its time and values taken, and put the record into the ring. */
#ifndef HOOK_LOG_H
#define HOOK_LOG_H

#include "hook/real.h"

/* Fills in all of `record` but whose it is and its stack. */
struct outcome call_and_record(u32 function, const word arguments[MOST_ARGUMENTS], struct record *record);

/* The record is dropped if the ring stays full. */
void publish(struct arena *arena, const struct record *record);

#endif
