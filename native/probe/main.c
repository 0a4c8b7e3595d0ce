/* Starts the probe as a program, and runs the command that its arguments name. No other module calls this one.
 *
 * The exit status is 0, an errno, or 128 plus the signal of a fault. */
#include "probe.h"

enum { EINVAL = 22, EXIT_BY_SIGNAL = 128, RLIMIT_CORE = 4 };
enum { SIGILL = 4, SIGBUS = 7, SIGSEGV = 11, SIGSYS = 31 };

/* What the kernel puts on the stack at an exec. After the arguments come a NULL, and then the environment. */
struct initial_stack {
    word argument_count;
    const char *arguments[];
};

/* Returns 0, or a negative errno. */
static long run_command(word count, const char *const *arguments) {
    if (count == 2 && same(arguments[0], "try")) {
        return try_mechanism(arguments[1]);
    }
    if (count != 1) {
        return -EINVAL;
    }
    if (same(arguments[0], "snapshot")) {
        return snapshot();
    }
    if (same(arguments[0], "sample")) {
        return sample();
    }
    if (same(arguments[0], "step")) {
        return step_call();
    }
    if (same(arguments[0], "serve")) {
        serve(auxv_value(AT_SYSINFO_EHDR), call_directly);
        return 0;
    }
    return -EINVAL;
}

static void on_fault(int signal, void *info, void *context) {
    (void)info;
    (void)context;
    leave(EXIT_BY_SIGNAL + signal);
}

/* A fault is one of the answers that Python expects, so the probe exits with the status that a shell would report. */
static void exit_on_faults(void) {
    static const int faults[] = {SIGILL, SIGBUS, SIGSEGV, SIGSYS};
    for (word i = 0; i < COUNT(faults); i++) {
        on_signal(faults[i], on_fault);
    }
}

/* When a seccomp filter kills the probe, no handler runs, and the kernel would dump core. A limit of one byte prevents
 * that even if cores are piped to a program, which a limit of 0 does not. */
static void prevent_core_dumps(void) {
    static const u64 soft_and_hard_limit[2] = {1, 1};
    SYS(prlimit64, 0, RLIMIT_CORE, (long)soft_and_hard_limit);
}

/* _start calls this, from the architecture's assembly file. */
void start(const struct initial_stack *stack) {
    find_auxv(stack->arguments + stack->argument_count + 1);
    prevent_core_dumps();
    exit_on_faults();
    long result = run_command(stack->argument_count - 1, stack->arguments + 1);
    leave(-result);
}
