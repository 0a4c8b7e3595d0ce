/* Take a hook out of an address space, with its mappings and whatever a killed tracer has left there. Owns nothing. */
#ifndef PATCH_REMOVAL_H
#define PATCH_REMOVAL_H

#include "tracer/patch/install.h"

/* Every thread is stopped and has been taken out of the hook, or else must_keep_thunks is set. The tracee makes the
 * syscalls, if it is among `threads`. Returns what has had to stay, or PROBLEM_NONE. */
enum problem remove_hook(struct patcher *patcher, struct tracee *tracee, struct installed_hook *hook,
                         struct thread_list threads);

#endif
