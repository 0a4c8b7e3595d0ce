/* Wait for ptrace stops and deaths, hand each to its handler, and let the task go on. */
#ifndef PROCESS_STOPS_H
#define PROCESS_STOPS_H

#include "tracer/process/session.h"

/* Deal with one stop or death, or return at the next tick. */
void attend(struct session *session);

/* The same without waiting, for one task or any. Both return whether there was something. */
bool attend_to(struct session *session, int tid);
bool attend_to_any(struct session *session);

#endif
