#include "tracer/target/step.h"

#include <errno.h>

#include "tracer/target/proc.h"

/* gVisor's waitid reports every stop as a death by this signal. The status can be rebuilt from the stop's siginfo. */
static void mend_report_of_stop(int tid, siginfo_t *report) {
    enum { NO_SUCH_SIGNAL = 0x7f, SIGNAL_MASK = 0x7f };
    siginfo_t cause;
    if (report->si_code != CLD_KILLED || report->si_status != NO_SUCH_SIGNAL ||
        ptrace(PTRACE_GETSIGINFO, tid, 0, &cause) != 0) {
        return;
    }
    bool is_ptraces_own = cause.si_code > SI_KERNEL && (cause.si_code & SIGNAL_MASK) == cause.si_signo;
    report->si_code = CLD_TRAPPED;
    report->si_status = cause.si_signo;
    if (is_ptraces_own) {
        report->si_status = cause.si_code;
    }
}

bool wait_for_stop(struct tracee *tracee) {
    siginfo_t info;
    /* A killed leader is not reported while its threads are uncollected, so look again at each tick. */
    while (waitid(P_PID, tracee->tid, &info, WEXITED | WSTOPPED | WNOWAIT | __WALL) != 0) {
        if (errno != EINTR || has_begun_to_end(tracee->tid)) {
            return false;
        }
    }
    mend_report_of_stop(tracee->tid, &info);
    int status = status_of_stop(&info);
    if (info.si_code != CLD_TRAPPED || event_of(status) == PTRACE_EVENT_EXEC) {
        return false;
    }
    tracee->status = status;
    return true;
}

static bool is_at_exit(const struct tracee *tracee) {
    return event_of(tracee->status) == PTRACE_EVENT_EXIT;
}

bool run_to_next_stop(struct tracee *tracee, int request, int signal) {
    if (tracee->is_dead) {
        return false;
    }
    if (!is_at_exit(tracee) && (ptrace(request, tracee->tid, 0, signal) != 0 || !wait_for_stop(tracee))) {
        tracee->is_dead = true;
    } else if (is_at_exit(tracee)) {
        ptrace(PTRACE_CONT, tracee->tid, 0, 0);
        tracee->is_dead = true;
    }
    return !tracee->is_dead;
}

bool settle(struct tracee *tracee, int signal) {
    do {
        /* Any stop uses an interrupt up, so each round needs its own. */
        if (!tracee->is_dead) {
            ptrace(PTRACE_INTERRUPT, tracee->tid, 0, 0);
        }
        if (!run_to_next_stop(tracee, PTRACE_CONT, signal)) {
            return false;
        }
        signal = signal_of(tracee->status);
    } while (event_of(tracee->status) != PTRACE_EVENT_STOP);
    return true;
}

void collect_stop(const struct tracee *tracee) {
    siginfo_t info;
    if (!tracee->is_dead) {
        waitid(P_PID, tracee->tid, &info, WSTOPPED | WNOHANG | __WALL);
    }
}
