#ifndef LAUNCHER_H
#define LAUNCHER_H

#include <stdbool.h>

enum { EXIT_UNAVAILABLE = 3, EXIT_TRACE_FAILED = 125 };

/* counter.c */
bool is_counter_forbidden(void);
/* For this process alone, and with a note for vdsoscope/host/launcher.py. */
bool allow_counter(void);

/* watch.c */
/* Returns in a child. The parent ends as the child does, but says why if the child was killed. */
void continue_under_watch(void);

#endif
