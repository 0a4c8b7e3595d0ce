/* doctor is run where clocks are broken, and there Python's own clock reads can kill it. Something must say so. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "launcher.h"

enum { SHELL_SIGNAL_BASE = 128 };

/* A limit of one byte stops a core that would be piped to a program too, which a limit of 0 does not. */
static void leave_no_core(void) {
    const struct rlimit one_byte = {1, 1};
    setrlimit(RLIMIT_CORE, &one_byte);
}

static int await(pid_t child) {
    int status = W_EXITCODE(EXIT_UNAVAILABLE, 0);
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    return status;
}

static bool is_clock_syscall_fatal(void) {
    pid_t child = fork();
    if (child == 0) {
        struct timespec now;
        syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
        syscall(SYS_clock_gettime, CLOCK_REALTIME, &now);
        _exit(0);
    }
    if (child < 0) {
        return false;
    }
    int status = await(child);
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS;
}

static void explain_filter(void) {
    if (is_clock_syscall_fatal()) {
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

void continue_under_watch(void) {
    leave_no_core();
    signal(SIGCHLD, SIG_DFL); /* if it is ignored, no child's status can be had */
    pid_t child = fork();
    if (child <= 0) {
        return; /* without a child, go on unwatched */
    }
    int status = await(child);
    if (WIFSIGNALED(status)) {
        _exit(pass_on_death(WTERMSIG(status)));
    }
    _exit(WEXITSTATUS(status));
}
