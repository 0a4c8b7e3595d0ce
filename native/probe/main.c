/* The exit status is 0 or an errno. */
#include "probe.h"

const word *auxv;

word auxv_value(word type) {
    for (const word *entry = auxv; entry[0]; entry += 2)
        if (entry[0] == type) return entry[1];
    return 0;
}

static long run(word count, const char **arguments) {
    if (count == 1 && same(arguments[0], "snapshot")) return snapshot();
    if (count == 1 && same(arguments[0], "sample")) return sample();
    if (count == 1 && same(arguments[0], "step")) return step_call();
    if (count == 2 && same(arguments[0], "try")) return try_mechanism(arguments[1]);
    if (count == 1 && same(arguments[0], "serve")) {
        serve(auxv_value(AT_SYSINFO_EHDR), call_directly);
        return 0;
    }
    return -22;
}

/* A fault is an answer here, so report it as a shell would and leave no core file. */
static void on_fault(int signal, void *info, void *context) {
    (void)info, (void)context;
    leave(128 + signal);
}

/* No handler sees a filter's kill. A limit of one byte stops a piped core too, which a limit of 0 does not. */
static void leave_no_core(void) {
    enum { RLIMIT_CORE = 4 };
    static const u64 one_byte[2] = {1, 1};
    SYS(prlimit64, 0, RLIMIT_CORE, (long)one_byte);
}

void start(const word *stack) {
    const word *environment = stack + stack[0] + 2;
    while (*environment++) continue;
    auxv = environment;
    leave_no_core();
    static const int faults[] = {4, 7, 11, 31}; /* SIGILL, SIGBUS, SIGSEGV, SIGSYS */
    for (word i = 0; i < COUNT(faults); i++) on_signal(faults[i], on_fault);
    leave(-run(stack[0] - 1, (const char **)stack + 2));
}
