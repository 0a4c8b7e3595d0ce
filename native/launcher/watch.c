/* doctor is run where clocks are broken, and there Python's own clock reads can kill it. Something must say so. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "launcher.h"

enum { SHELL_SIGNAL_BASE = 128, EXIT_STATUS_SHIFT = 8 };

/* A limit of one byte stops a core that would be piped to a program too, which a limit of 0 does not. */
static void leave_no_core(void) {
    const struct rlimit one_byte = {1, 1};
    setrlimit(RLIMIT_CORE, &one_byte);
}

static int await(pid_t child) {
    int status = EXIT_UNAVAILABLE << EXIT_STATUS_SHIFT;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    return status;
}

static void make_clock_syscalls(void) {
    struct timespec now;
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
    syscall(SYS_clock_gettime, CLOCK_REALTIME, &now);
}

static void ask_to_die_with_parent(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
}

static bool filter_kills_for(void (*action)(void)) {
    pid_t child = fork();
    if (child == 0) {
        action();
        _exit(0);
    }
    if (child < 0) {
        return false;
    }
    int status = await(child);
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS;
}

static void explain_filter(void) {
    if (filter_kills_for(make_clock_syscalls)) {
        fputs("vdsoscope: doctor was killed by a seccomp filter that kills for clock_gettime\n"
              "  Clock reads make that syscall when the clocksource is slow or there is no\n"
              "  vDSO. Allow it in the filter, and run doctor outside the sandbox to see which.\n",
              stderr);
        return;
    }
    fputs("vdsoscope: doctor was killed by a seccomp filter (SIGSYS)\n"
          "  The kernel's log names the syscall. Allow it, or run outside the sandbox.\n",
          stderr);
}

static bool is_fault(int number) {
    return number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE || number == SIGABRT;
}

static int pass_on_death(int number) {
    if (number == SIGSYS) {
        explain_filter();
        return EXIT_UNAVAILABLE;
    }
    if (is_fault(number)) {
        fprintf(stderr, "vdsoscope: doctor died before it could report: %s\n", strsignal(number));
        fputs("  See whether 'date' and 'python3' run here, and try outside any sandbox.\n", stderr);
        return EXIT_UNAVAILABLE;
    }
    signal(number, SIG_DFL);
    raise(number);
    return SHELL_SIGNAL_BASE + number;
}

/* Whoever started us knows only the watcher's pid, and a signal to that must stop doctor. */
static void die_with(pid_t watcher) {
    if (filter_kills_for(ask_to_die_with_parent)) {
        return;
    }
    ask_to_die_with_parent();
    pid_t parent = getppid(); /* 0 if the watcher is outside our pid namespace */
    if (parent > 0 && parent != watcher) {
        _exit(EXIT_UNAVAILABLE); /* it died before we had asked */
    }
}

void continue_under_watch(void) {
    leave_no_core();
    signal(SIGCHLD, SIG_DFL); /* if it is ignored, no child's status can be had */
    pid_t watcher = getpid();
    pid_t child = fork();
    if (child < 0) {
        return; /* go on unwatched */
    }
    if (child == 0) {
        die_with(watcher);
        return;
    }
    int status = await(child);
    if (WIFSIGNALED(status)) {
        _exit(pass_on_death(WTERMSIG(status)));
    }
    _exit(WEXITSTATUS(status));
}
