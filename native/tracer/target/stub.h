/* The code from which a thread makes our syscalls, and all else in an injection that differs between architectures.
 * stub_x86_64.c or stub_aarch64.c defines it.
 *
 * The tracer stops the thread after each syscall. If the tracer has been killed, the thread runs on along the stub's
 * way back: it closes our memfd, restores its signal mask and registers, and jumps to where it was. */
#ifndef TARGET_STUB_H
#define TARGET_STUB_H

#include "tracer/target/registers.h"

enum { STUB_SIZE = 192 };

struct stub {
    word address;
    u8 bytes[STUB_SIZE];
    /* Syscall instructions, by what follows them. */
    word opening; /* close the result, then the way back */
    word holding; /* close the descriptor at `memfd_place`, then the way back */
    word plain;   /* the way back */
    word reentry; /* for aim_at_reentry */
    word way_back;
    word memfd_place; /* of 4 bytes */
};

/* The registers that a syscall destroys, though `struct registers` does not hold them. */
struct vectors {
    int kind;
    void *data; /* NULL if none are in use; the owner frees it */
    size_t size;
};

struct stub build_stub(int tid, word address, const struct registers *saved, u64 mask);

/* The saved registers, changed so that the thread goes on at that address of the stub. */
struct registers aim_at(const struct registers *saved, word address);

/* Whether the kernel may yet replace the thread's next syscall by restart_syscall, with no sign of that at this stop.
 */
bool may_hide_restart(int tid, const struct registers *saved);

/* For such a thread, once it has stopped at that syscall's entry: note the real number in `saved`. */
bool learn_restart(int tid, struct registers *saved);

/* At the same stop: turn the syscall into one that does nothing, and returns to the stub's way back. */
bool cancel_syscall(int tid, const struct registers *saved, const struct stub *stub);

/* Whether the thread was in a syscall that its registers alone do not bring back as it was. */
bool must_reenter(int tid, const struct registers *saved);

/* Registers that bring the thread to the entry of a harmless syscall in the stub. */
struct registers aim_at_reentry(const struct registers *saved, const struct stub *stub);

/* At that entry: make it the program's own syscall, made from the program's own code. */
void reenter_syscall(int tid, const struct registers *saved, const struct stub *stub);

struct vectors save_vectors(int tid);
void restore_vectors(int tid, const struct vectors *vectors);

#endif
