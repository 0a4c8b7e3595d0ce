/* Where PR_SET_TSC forbids the CPU's counter, glibc's loader dies of it, and so Python cannot start. */
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "launcher.h"

#define COUNTER_FORBIDDEN_VARIABLE "VDSOSCOPE_COUNTER_FORBIDDEN"

#ifdef __x86_64__
static sigjmp_buf after_fault;

static void on_fault(int number) {
    siglongjmp(after_fault, number);
}

static bool reading_faults(void) {
    if (sigsetjmp(after_fault, false) != 0) {
        return true;
    }
    __asm__ volatile("rdtsc" : : : "eax", "edx", "memory");
    return false;
}

/* By trying it: a filter may kill for the prctl that would ask. */
bool is_counter_forbidden(void) {
    const struct sigaction catching = {.sa_handler = on_fault};
    struct sigaction inherited_action;
    sigset_t fault;
    sigset_t inherited_mask;

    if (sigaction(SIGSEGV, &catching, &inherited_action) != 0) {
        return false;
    }
    sigemptyset(&fault);
    sigaddset(&fault, SIGSEGV);
    sigprocmask(SIG_UNBLOCK, &fault, &inherited_mask);
    bool is_forbidden = reading_faults();
    sigprocmask(SIG_SETMASK, &inherited_mask, NULL);
    sigaction(SIGSEGV, &inherited_action, NULL);
    return is_forbidden;
}
#else
bool is_counter_forbidden(void) {
    return false;
}
#endif

bool allow_counter(void) {
    return prctl(PR_SET_TSC, PR_TSC_ENABLE, 0, 0, 0) == 0 && setenv(COUNTER_FORBIDDEN_VARIABLE, "1", true) == 0;
}
