#include "tracer/target/wait.h"

#include <errno.h>

struct wait_event wait_for_event(int tid, bool may_block) {
    int flags = WEXITED | WNOWAIT | __WALL;
    if (!may_block) {
        flags |= WNOHANG;
    }
    idtype_t which = P_PID;
    if (tid == ANY_TRACEE) {
        which = P_ALL;
    }
    siginfo_t info = {0};
    if (waitid(which, tid, &info, flags) != 0) {
        return (struct wait_event){.is_no_tracee = errno == ECHILD};
    }
    struct wait_event event = {.tid = info.si_pid, .status = status_of_stop(&info)};
    event.may_have_ended = event.tid != 0 && info.si_code != CLD_TRAPPED;
    event.must_be_collected = event.may_have_ended || (event.tid != 0 && event_of(event.status) != 0);
    return event;
}

struct wait_event collect_event(struct wait_event event) {
    if (event.must_be_collected && waitpid(event.tid, &event.status, __WALL | WNOHANG) <= 0) {
        return (struct wait_event){0};
    }
    return event;
}
