/* Wait for ptrace stops and deaths, hand each to its handler, and let the task go on. */
#ifndef PROCESS_STOPS_H
#define PROCESS_STOPS_H

#include "tracer/process/session.h"

/* Deal with one stop or death, or return at the next tick. */
void handle_next_event(struct session *session);

/* The same without waiting, for one task or any. Both return whether there was something. */
bool handle_event_of(struct session *session, int tid);
bool handle_any_event(struct session *session);

/* Handles one event of each task that has one. A wait for any task always finds the newest first, so tasks that stop
 * all the time would starve the older ones. */
void give_each_task_a_turn(struct session *session);

#endif
