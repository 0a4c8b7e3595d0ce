/* After a change of the clocks, some threads must be interrupted: each one in a wait, so that the wait is translated
 * afresh, and one in each process that has timers to set anew. Owns each task's visit. */
#ifndef WARP_VISITS_H
#define WARP_VISITS_H

#include "tracer/process/session.h"

void visit_waiting_tasks(struct session *session, bool only_for_date);

/* It may be called again at any time, as it must be if a visit is cancelled. */
void visit_owners_of_timers(struct session *session);

/* This must come first at each stop of the task. */
void visit_if_due(struct session *session, struct task *task);

/* The task's program has ended. */
void cancel_visit(struct session *session, struct task *task);

/* Visits to stopped processes do not count. They are made when those go on. */
bool has_open_visits(struct session *session);

#endif
