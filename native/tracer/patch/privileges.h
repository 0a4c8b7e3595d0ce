/* Tell whether a program has fewer privileges than it would have had untraced. Owns nothing. */
#ifndef PATCH_PRIVILEGES_H
#define PATCH_PRIVILEGES_H

#include "protocol/messages.h"

struct exec_facts {
    int tid;                   /* of a task that has just exec'd */
    int file;                  /* a descriptor of the program, for when /proc does not show it; -1 for none */
    bool is_no_new_privs_ours; /* it was set only for the sake of our vsyscall filter */
};

/* An exec gives no new privileges under a tracer that lacks CAP_SYS_PTRACE, or with no_new_privs. */
enum privilege find_lost_privilege(struct exec_facts exec);

#endif
