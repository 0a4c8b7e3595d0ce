/* The shell waits for vdsoscope and not for the command, so vdsoscope must stop and go on whenever the command does. */
#ifndef PROCESS_JOB_CONTROL_H
#define PROCESS_JOB_CONTROL_H

#include "tracer/process/session.h"

/* Stop Python, or let it go on. It does nothing unless we have started the command for a shell. */
void mirror_job_control(struct session *session, bool is_stopped);

#endif
