/* Start the command with the descriptors, signal mask and dispositions that we were given. */
#ifndef PROCESS_LAUNCH_H
#define PROCESS_LAUNCH_H

#include "tracer/process/session.h"

/* It forks, so it must come before any thread. Fails the trace if the child cannot be made or seized. */
void launch(struct session *session, const sigset_t *original_mask);

#endif
