/* A task has run a new program. */
#ifndef PROCESS_EXEC_H
#define PROCESS_EXEC_H

#include "tracer/process/session.h"

void on_exec_stop(struct session *session, struct task *task);

#endif
