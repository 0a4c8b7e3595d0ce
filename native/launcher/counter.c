/* Where PR_SET_TSC forbids the CPU's counter, glibc's loader dies of it, and so Python cannot start. */
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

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

/* By the syscall, since musl hides the signals that it reserves, one of which is glibc's SIGRTMIN. */
static void change_mask(int how, const uint64_t *mask, uint64_t *before) {
    syscall(SYS_rt_sigprocmask, how, mask, before, sizeof *mask);
}

/* By trying it: a filter may kill for the prctl that would ask. */
bool is_counter_forbidden(void) {
    const struct sigaction catching = {.sa_handler = on_fault};
    struct sigaction inherited_action;
    const uint64_t fault = 1U << (SIGSEGV - 1);
    uint64_t inherited_mask = 0;
    bool is_forbidden = false;

    change_mask(SIG_BLOCK, NULL, &inherited_mask); /* first, as musl's sigaction unblocks what it reserves */
    if (sigaction(SIGSEGV, &catching, &inherited_action) == 0) {
        change_mask(SIG_UNBLOCK, &fault, NULL);
        is_forbidden = reading_faults();
        sigaction(SIGSEGV, &inherited_action, NULL);
    }
    change_mask(SIG_SETMASK, &inherited_mask, NULL);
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
