/* Make syscalls in a stopped thread. From begin to end its registers and signal mask are ours, so keep it short. */
#ifndef TARGET_INJECT_H
#define TARGET_INJECT_H

#include "tracer/target/registers.h"
#include "tracer/target/tracee.h"

struct injection {
    struct tracee *tracee;
    word syscall_instruction;
    struct registers saved_registers;
    u64 saved_mask;
    bool owes_stop; /* a SIGSTOP, which no mask holds back, came meanwhile */
};

/* False if the thread has ended; then there is nothing to end. */
bool begin_injection(struct injection *injection, struct tracee *tracee, word syscall_instruction);

/* The syscall's result, or -errno. */
long inject(struct injection *injection, enum known_syscall which, const word arguments[SYSCALL_ARGUMENTS]);

void end_injection(struct injection *injection);

#endif
