/* Make syscalls in a stopped thread, and leave it as the kernel would after any ptrace stop.
 *
 * From begin to end its registers and signal mask are ours, and no other thread of the process may run. If the tracer
 * is killed meanwhile, the thread finds its own way back (stub.h). */
#ifndef TARGET_INJECT_H
#define TARGET_INJECT_H

#include "tracer/target/stub.h"
#include "tracer/target/tracee.h"

/* An injection borrows this many bytes at the end of the vDSO's mapping. Nothing else may run or be patched there. */
enum { INJECTION_ROOM = STUB_SIZE + sizeof(u64) };

struct injection {
    struct tracee *tracee;
    struct registers saved_registers;
    struct vectors saved_vectors;
    u64 saved_mask;
    u8 saved_bytes[INJECTION_ROOM];
    struct stub stub;
    u64 blocked; /* the mask that the thread has meanwhile */
    /* Set this if the syscall that the thread was in must pass a filter's stop again. The thread is then left at its
     * entry. */
    bool leaves_at_entry;
    int memfd; /* which it has open for us; -1 if none */
};

/* At any ptrace stop but a vfork event. A signal that the thread was about to get is delivered first, and a syscall
 * that it was in is finished or interrupted.
 * False, with errno, if the thread has ended or its vDSO cannot be written; then there is nothing to end. */
bool begin_injection(struct injection *injection, struct tracee *tracee, word vdso_end);

/* The syscall's result, or -errno. One that the program's filter traps gives -EPERM. */
long inject(struct injection *injection, enum known_syscall which, const word arguments[SYSCALL_ARGUMENTS]);

/* This can restart a syscall of the program's, so seccomp must be in force again. Unless the tracee is_dead, it is left
 * at a PTRACE_EVENT_STOP, whose status tells whether job control has stopped it. */
void end_injection(struct injection *injection);

/* Whether a killed tracer has left its stub. */
bool has_abandoned_stub(int tid, word vdso_end);

/* Clear that away, if there is one. No thread may be able to come back to it. */
void remove_abandoned_stub(int tid, word vdso_end);

#endif
