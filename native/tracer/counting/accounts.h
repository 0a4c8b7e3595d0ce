/* What has been counted so far, under which names, and in how much time. */
#ifndef COUNTING_ACCOUNTS_H
#define COUNTING_ACCOUNTS_H

#include "tracer/process/session.h"

/* From here on its process's CPU time counts. */
void start_metering(struct space *space);

/* While its name and its process's CPU time can still be read. */
void take_last_readings(struct session *session, struct task *task);

/* Both free the slot. */
void close_accounts_of_task(struct session *session, struct task *task);
void close_accounts_of_space(struct session *session, struct space *space);

/* Bring the tally and the CPU time up to date, while the processes run. */
void harvest_all(struct session *session);

struct interval_message times_so_far(const struct session *session);

/* All that has not been told yet, and then the times. */
void tell_interval(struct session *session);

#endif
