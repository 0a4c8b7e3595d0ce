/* The probe reads, calls and times the vDSO. It uses no libc, so it also builds for i386.
 *
 * This header has a section for each module. A module calls only those in the sections above its own. main.c comes
 * last, and has no section because nothing calls it. Unless a comment says otherwise, a function that returns a long
 * returns a negative errno when it fails. */
#ifndef PROBE_H
#define PROBE_H

#include "protocol/probe.h"

#if defined(__x86_64__)
#include "x86_64.h"
#elif defined(__i386__)
#include "i386.h"
#else
#include "aarch64.h"
#endif

enum { NR_io_uring_setup = 425, NR_io_uring_enter = 426 };
enum { AT_SYSINFO = 32, AT_SYSINFO_EHDR = 33, PAGE = 4096 };
enum { CLOCK_MONOTONIC_RAW = 4 };

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#pragma GCC visibility push(hidden)

/* x86_64.S, i386.S or aarch64.S: syscalls */

/* A witness ignores the syscalls that are made between these two labels, so that the probe can still make its own.
 * exempt_syscall and exempt_sigreturn lie between them. */
extern const char exempt_code_start[];
extern const char exempt_code_end[];
long exempt_syscall(long number, const long *arguments);
void exempt_sigreturn(void);
/* This one lies outside the labels, so a witness that works must report it. */
long witnessed_syscall(long number, const long *arguments);

#define SYS(name, ...) exempt_syscall(NR_##name, (const long[6]){__VA_ARGS__})

/* True if a syscall's result is a negative errno, and not a high address. */
static inline bool failed(long result) {
    return result < 0 && result >= -LARGEST_ERRNO;
}

/* runtime.c: the few parts of libc that the probe needs */

void *memset(void *to, int byte, __SIZE_TYPE__ size);
void *memcpy(void *to, const void *from, __SIZE_TYPE__ size);
/* True if the two strings are equal. */
int same(const char *a, const char *b);
/* Parses a hexadecimal number, and moves `*text` past it. */
word hex(const char **text);
/* Reads exactly `size` bytes from stdin. Returns false if stdin ends first. */
int receive(void *to, word size);
/* Writes to stdout, and exits if that fails. */
void send(const void *from, word size);
__attribute__((noreturn)) void leave(long status);
long on_signal(int signal, void (*handler)(int, void *, void *));

/* auxv.c: the auxiliary vector. It is unknown when Python loads the probe as a library. */

/* The vector follows the environment on the initial stack. */
void find_auxv(const char *const *environment);
/* Returns 0 if the vector has no entry of this type. */
word auxv_value(word type);

/* data_copy.c: copies of the kernel's data pages */

/* Exits if the memory cannot be mapped. */
void *map_zeros(word size, bool shared);
/* Pages that cannot be read are left as they are in `to`. */
void copy_data_pages(void *to, word from, word size);
/* Copies a vDSO and the data before it, and returns the address of the copied image. */
long copy_vdso(word vdso, word data_size, word image_size);

/* uring.c: an io_uring that runs only no-ops */

struct uring {
    long fd;
    u32 *sq_tail;
    u32 *cq_head;
    u32 *cq_tail;
    u32 cq_mask;
    u8 *cqes;
};
long ring_open(struct uring *ring);
long ring_nops(struct uring *ring, u32 count);

/* ptraced.c: running under a tracer */

/* Forks, and returns in the child. The parent stops the child at each syscall, as strace would. */
long become_traced(void);

/* witness.c: finding out which syscalls a call makes */

/* A witness notes syscalls only while this is 1. */
EXPORT extern volatile char watching;
/* Puts the probe under an enum setting. */
long witness_arm(long setting);
/* Moves the numbers of the noted syscalls into `numbers`, and returns how many it has moved. */
u32 witness_take(u32 *numbers, u32 room);

/* clock_steps.c: the resolution of the clock that times the loops */

long watch_clock(struct clock_steps *seen);

/* aftermath.c: how much a call slows down the code that runs after it */

long aftermath(word gettimeofday, long kind, long after, struct pass_cycles *passes, word count);

/* loops.c: a loop for each enum way */

long run_loop(u32 way, word vdso, word target, const long *arguments, word count);
long timed_loop(u32 way, word vdso, word target, const long *arguments, word count, struct timing *timing);

/* rehearsal.c: whether the seccomp filters allow the syscalls that trace causes in a process */

long try_hook(void);
long try_attach(void);

/* serve.c: the command that makes calls for Python */

typedef long caller(word address, const long *arguments, u32 *errno_changed);
caller call_directly;
EXPORT void serve(word vdso, caller *call);

/* snapshot.c, sample.c, step.c and try.c: the other commands, one in each file */

long snapshot(void);
long sample(void);
long step_call(void);
long try_mechanism(const char *name);

#pragma GCC visibility pop
#endif
