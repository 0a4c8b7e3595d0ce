/* Make syscalls in a stopped thread. From begin to end its registers and signal mask are ours, so keep it short. */
#ifndef TARGET_INJECT_H
#define TARGET_INJECT_H

#include "tracer/target/registers.h"
#include "tracer/target/tracee.h"

/* An injection borrows this many bytes at the end of the vDSO's mapping. Nothing else may run or be patched there. */
enum { INJECTION_ROOM = 192 };

struct injection {
    struct tracee *tracee;
    word syscall_instruction;
    struct registers saved_registers;
    u64 saved_mask;
    u32 saved_bytes;
    bool owes_stop; /* a SIGSTOP, which no mask holds back, came meanwhile */
};

/* False, with errno, if the thread has ended or its vDSO cannot be written; then there is nothing to end. */
bool begin_injection(struct injection *injection, struct tracee *tracee, word vdso_end);

/* The syscall's result, or -errno. */
long inject(struct injection *injection, enum known_syscall which, const word arguments[SYSCALL_ARGUMENTS]);

void end_injection(struct injection *injection);

#endif
