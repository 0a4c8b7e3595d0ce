#include "tracer/control/signals.h"

#include <errno.h>
#include <setjmp.h>
#include <sys/prctl.h>
#include <sys/time.h>

#include "tracer/base/clock.h"

#define DETACH_SIGNAL SIGRTMAX
#define TICK_SIGNAL SIGALRM

enum { TICK_MICROSECONDS = 20000 };

/* A signal that we got ourselves this shortly before Python passed it on went to the whole process group. */
enum { SAME_SIGNAL_WITHIN = 500 * MILLISECOND };

static const struct {
    int number;
    bool asks_for_end;
} passed_signals[] = {
    [PASSED_SIGHUP] = {SIGHUP, true},    [PASSED_SIGINT] = {SIGINT, true},    [PASSED_SIGQUIT] = {SIGQUIT, true},
    [PASSED_SIGTERM] = {SIGTERM, true},  [PASSED_SIGUSR1] = {SIGUSR1, false}, [PASSED_SIGUSR2] = {SIGUSR2, false},
    [PASSED_SIGALRM] = {SIGALRM, false},
};

/* A handler takes no argument of ours. */
static struct {
    struct session *session;
    u64 received_directly_at[LENGTH_OF(passed_signals)];
    volatile sig_atomic_t is_job_running;
    jmp_buf after_job;
} handler_state;

static void on_passed_signal(enum passed which, bool is_from_python) {
    struct session *session = handler_state.session;
    bool has_no_command = is_attach(&session->context) || session->root_has_ended;
    if (has_no_command) {
        if (passed_signals[which].asks_for_end) {
            session->must_leave = true;
        }
    } else if (!is_from_python) {
        handler_state.received_directly_at[which] = now();
    } else if (now() - handler_state.received_directly_at[which] > SAME_SIGNAL_WITHIN) {
        kill(session->root_pid, passed_signals[which].number);
    }
}

static void on_signal(int number, siginfo_t *info, void *interrupted) {
    bool is_from_kernel = info->si_code > 0;
    if (number == TICK_SIGNAL && is_from_kernel) {
        if (handler_state.is_job_running) {
            handler_state.is_job_running = false;
            sigprocmask(SIG_SETMASK, &((ucontext_t *)interrupted)->uc_sigmask, NULL);
            longjmp(handler_state.after_job, 1);
        }
        return;
    }
    if (number == DETACH_SIGNAL) {
        handler_state.session->must_leave = true;
        return;
    }
    int saved_errno = errno;
    for (int which = 0; which < (int)LENGTH_OF(passed_signals); which++) {
        bool is_from_python = number == SIGRTMIN + which;
        if (is_from_python || number == passed_signals[which].number) {
            on_passed_signal(which, is_from_python);
        }
    }
    errno = saved_errno;
}

int run_until_tick(int (*job)(void *), void *argument) {
    if (setjmp(handler_state.after_job) != 0) {
        return EINTR;
    }
    handler_state.is_job_running = true;
    int result = job(argument);
    handler_state.is_job_running = false;
    return result;
}

void block_all_signals(sigset_t *original_mask) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, original_mask);
    prctl(PR_SET_PDEATHSIG, DETACH_SIGNAL);
}

static void take_signal(int number) {
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    sigfillset(&action.sa_mask);
    sigaction(number, &action, NULL);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
}

void take_signals(struct session *session) {
    handler_state.session = session;
    for (int which = 0; which < (int)LENGTH_OF(passed_signals); which++) {
        take_signal(passed_signals[which].number);
    }
    for (int which = 0; which < (int)LENGTH_OF(passed_signals); which++) {
        take_signal(SIGRTMIN + which);
    }
    take_signal(DETACH_SIGNAL);
    const struct timeval tick = {.tv_usec = TICK_MICROSECONDS};
    setitimer(ITIMER_REAL, &(struct itimerval){.it_interval = tick, .it_value = tick}, NULL);
}
