/* Go on in a child that is stopped at the entry and the exit of each syscall, as strace would stop it. */
#include "probe.h"

/* Returns only in the child, or with an error. */
long become_traced(void) {
    enum {
        TRACEME = 0,
        SYSCALL = 24,
        SETOPTIONS = 0x4200,
        EXITKILL = 1 << 20,
        SIGTRAP = 5,
        SIGCHLD = 17,
        SIGSTOP = 19
    };
    long child = SYS(clone, SIGCHLD);
    if (child <= 0) return child ?: SYS(ptrace, TRACEME) ?: SYS(kill, SYS(getpid, 0), SIGSTOP);
    for (int status, first = 1; SYS(wait4, child, (long)&status) == child; first = 0) {
        int signal = status >> 8 & 255;
        if ((status & 255) != 127) leave(status & 127 ? 128 + (status & 127) : signal);
        if (first) SYS(ptrace, SETOPTIONS, child, 0, EXITKILL);
        SYS(ptrace, SYSCALL, child, 0, signal == SIGTRAP || signal == SIGSTOP ? 0 : signal);
    }
    leave(1);
}
