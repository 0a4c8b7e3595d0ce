#ifndef LAUNCHER_H
#define LAUNCHER_H

#include <stdbool.h>

#define SCRIPT_NAME "_vdsoscope"

enum { EXIT_UNAVAILABLE = 3, EXIT_TRACE_FAILED = 125 };

/* counter.c */
bool is_counter_forbidden(void);
/* For this process alone, and with a note for vdsoscope/host/launcher.py. */
bool allow_counter(void);

/* environment.c */
/* Renames the variables that would steer our Python, which is to run `script`. False if there is no memory. */
bool hold_back_variables(const char *script, bool runs_program);

/* watch.c */
/* Returns in a child. The parent ends as the child does, but says why if the child was killed. */
void continue_under_watch(void);

#endif
