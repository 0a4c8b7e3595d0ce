#include "tracer/process/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <unistd.h>

#include "tracer/base/clock.h"

#define DETACH_SIGNAL SIGRTMAX

/* A signal that we got ourselves this shortly before Python passed it on went to the whole process group. */
enum { SAME_SIGNAL_WITHIN = 500 * MILLISECOND };

/* A handler takes no argument of ours. */
static struct {
    struct session *session;
    volatile u64 received_directly_at[NSIG];
    volatile sig_atomic_t is_job_running;
    jmp_buf after_job;
} handler_state;

static bool asks_for_end(int number) {
    return number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM;
}

static bool has_command(const struct session *session) {
    return !is_attach(&session->context) && !session->root_has_ended;
}

void pass_signal(struct session *session, int number) {
    if (number <= 0 || number >= NSIG) {
        return;
    }
    bool went_to_group = now() - handler_state.received_directly_at[number] <= SAME_SIGNAL_WITHIN;
    if (went_to_group) {
        return; /* we have acted on our own copy, and a second signal would give up the rest of the log */
    }
    if (has_command(session)) {
        kill(session->root_pid, number);
    } else if (asks_for_end(number)) {
        session->must_leave = true;
    }
}

static void on_tick(const ucontext_t *interrupted) {
    handler_state.session->has_ticked = true;
    if (handler_state.is_job_running) {
        handler_state.is_job_running = false;
        sigprocmask(SIG_SETMASK, &interrupted->uc_sigmask, NULL);
        longjmp(handler_state.after_job, 1);
    }
}

static void on_signal(int number, siginfo_t *info, void *interrupted) {
    struct session *session = handler_state.session;
    bool is_from_kernel = info->si_code > 0;
    if (number == TICK_SIGNAL && (is_from_kernel || info->si_pid == getpid())) {
        on_tick(interrupted);
        return;
    }
    bool is_order_to_detach = number == DETACH_SIGNAL && info->si_pid == session->parent_pid;
    if (is_order_to_detach || (asks_for_end(number) && !has_command(session))) {
        session->must_leave = true;
    }
    int saved_errno = errno;
    handler_state.received_directly_at[number] = now();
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

/* A fault of our own must still end us, and the rest of these come from our own work. */
static bool stays_blocked(int number) {
    static const int numbers[] = {SIGSEGV, SIGBUS,  SIGILL,  SIGFPE,  SIGTRAP, SIGSYS,
                                  SIGCHLD, SIGPIPE, SIGXFSZ, SIGTTIN, SIGTTOU, SIGTSTP};
    for (size_t i = 0; i < LENGTH_OF(numbers); i++) {
        if (numbers[i] == number) {
            return true;
        }
    }
    return false;
}

static void tick_when_readable(int pipe) {
    fcntl(pipe, F_SETOWN, getpid());
    fcntl(pipe, F_SETSIG, TICK_SIGNAL);
    fcntl(pipe, F_SETFL, O_NONBLOCK);
    fcntl(pipe, F_SETFL, O_NONBLOCK | O_ASYNC); /* where this is refused, the next tick will do */
}

void set_tick(u64 period) {
    const struct timeval tick = {.tv_usec = (long)(period / MICROSECOND)};
    setitimer(ITIMER_REAL, &(struct itimerval){.it_interval = tick, .it_value = tick}, NULL);
}

void take_signals(struct session *session) {
    handler_state.session = session;
    for (int number = 1; number < NSIG; number++) {
        if (!stays_blocked(number)) {
            take_signal(number);
        }
    }
    tick_when_readable(session->context.settings.orders);
    session->has_ticked = true; /* an order may be waiting already */
    set_tick(USUAL_TICK);
}
