/* tracer NAME=VALUE... [-- COMMAND...] */
#include "tracer.h"

#include <sys/prctl.h>
#include <sys/time.h>
#include <time.h>

struct options options;
volatile sig_atomic_t must_leave;
int parent_pid, root, root_status = -1;

/* Python passes a signal on as SIGRTMIN plus its place here. */
static const int passed_on[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};
enum { ENDING = 4 }; /* the first so many ask for an end */
#define SIG_ORPHANED SIGRTMAX
#define SIG_TICK SIGALRM

u64 now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

void *allocate(size_t size) { return calloc(1, size) ?: (give_up("memory", ENOMEM), NULL); }

static void on_signal(int signal, siginfo_t *info, void *context) {
    static u64 seen[COUNT(passed_on)];
    int saved = errno;
    (void)context;
    must_leave |= signal == SIG_ORPHANED;
    for (size_t i = 0; i < COUNT(passed_on); i++) {
        bool direct = signal == passed_on[i] && (signal != SIG_TICK || info->si_code <= 0);
        if (!direct && signal != SIGRTMIN + (int)i) continue;
        if (options.pid || root_status >= 0) must_leave |= i < ENDING;
        else if (direct) seen[i] = now();
        /* If we got it too, it went to the whole process group, and the command has it already. */
        else if (now() - seen[i] > 500 * MILLISECOND) kill(root, passed_on[i]);
    }
    errno = saved;
}

/* No handler restarts a wait, and the tick bounds how long one can miss a flag. */
static void take_signals(void) {
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    sigset_t open;
    sigfillset(&action.sa_mask);
    sigemptyset(&open);
    for (size_t i = 0; i < COUNT(passed_on); i++) sigaddset(&open, passed_on[i]), sigaddset(&open, SIGRTMIN + i);
    sigaddset(&open, SIG_ORPHANED);
    for (int signal = 1; signal <= SIGRTMAX; signal++)
        if (sigismember(&open, signal) == 1) sigaction(signal, &action, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL);
    sigprocmask(SIG_UNBLOCK, &open, NULL);
}

/* Deal with one event, or return at the next tick. */
void attend(void) {
    int status, tid = waitpid(-1, &status, __WALL);
    if (tid > 0) handle(tid, status);
    else if (errno == ECHILD)
        EACH_TASK(task) remove_task(task);
}

static void follow(void) {
    u64 start = now(), checked = start;
    while (tasks && !must_leave) {
        attend();
        u64 time = now();
        if (options.duration_ms && time - start >= options.duration_ms * MILLISECOND) break;
        if (output_error && options.pid) break;
        if (time - checked < SECOND / 2) continue;
        checked = time;
        free_strays();
        poll_rings();
        if (options.live) tell("progress %llu", (unsigned long long)calls_so_far());
    }
}

int main(int count, char **arguments) {
    sigset_t all, original;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &original);
    for (arguments++, count--; count && strcmp(*arguments, "--"); arguments++, count--) {
#define PARSE(name) \
    if (sscanf(*arguments, #name "=%ld", &options.name) == 1) continue;
        OPTIONS(PARSE)
        return 2;
    }
    if (!options.mode && !options.pid) options.mode = MODE_COMPACT;
    fcntl(options.link, F_SETFD, FD_CLOEXEC);
    fcntl(options.output, F_SETFD, FD_CLOEXEC);
    prctl(PR_SET_PDEATHSIG, SIG_ORPHANED);
    parent_pid = getppid();
    own_filters = status_field(getpid(), "Seccomp_filters");
    load_names();
    if (!options.pid) launch(arguments + 1, &original);
    if (options.mode & MODE_LOG) start_draining(); /* these threads keep every signal blocked */
    if (options.mode & (MODE_CALLER | MODE_STACK)) start_serving();
    take_signals();
    if (options.pid) attach(options.pid);
    follow();
    if (tasks) detach();
    must_leave = 0;
    if (options.mode & MODE_LOG) finish_draining();
    if (!options.pid && launch_error()) give_up("exec", launch_error());
    if (has_vsyscall_filter()) tell("vsyscall");
    report_tally();
    tell("done %d %llu %d", root_status, (unsigned long long)LOAD(records_written), output_error);
    _exit(0);
}
