/* The probe touches, calls and times the vDSO. It uses no libc, so it also builds for i386. */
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

/* Both make a syscall. A witness lets the first through, and must catch the second. */
long gate_syscall(long number, const long *arguments);
long loose_syscall(long number, const long *arguments);
void gate_sigreturn(void);
extern const char gate_start[], gate_end[];
#define SYS(name, ...) gate_syscall(NR_##name, (const long[6]){__VA_ARGS__})

static inline int failed(long result) { return (word)result > -4096UL; }

/* runtime.c */
void *memset(void *to, int byte, __SIZE_TYPE__ size);
void *memcpy(void *to, const void *from, __SIZE_TYPE__ size);
int same(const char *a, const char *b);
word hex(const char **text);
int receive(void *to, word size);
void send(const void *from, word size);
__attribute__((noreturn)) void leave(long status);
long on_signal(int signal, void (*handler)(int, void *, void *));

/* main.c */
extern const word *auxv;
word auxv_value(word type);

/* witness.c */
struct filter {
    u16 code;
    u8 yes, no;
    u32 value;
};
long install_filter(const struct filter *code, u16 length);
long dispatch_syscalls(volatile char *selector);
long witness_arm(long kind);
u32 witness_take(u32 *numbers, u32 room);
EXPORT extern volatile char watching;

/* serve.c */
typedef long caller(word address, const long *arguments, u32 *errno_changed);
EXPORT void serve(word vdso, caller *call);
caller call_directly;

/* loops.c */
long run_loop(u32 way, word vdso, word target, const long *arguments, word count);
long timed_loop(u32 way, word vdso, word target, const long *arguments, word count, struct timing *timing);

/* clock_steps.c */
/* 0, or the negative errno of the clock's syscall. */
long watch_clock(struct clock_steps *seen);

/* data_copy.c */
void *map_zeros(word size, bool shared);
/* Pages that cannot be read are left as they are in `to`. */
void copy_data_pages(void *to, word from, word size);
/* Copies a vDSO and the data before it. The copy's address, or a negative errno. */
long copy_vdso(word vdso, word data_size, word image_size);

/* aftermath.c, ptraced.c */
long aftermath(word gettimeofday, long kind, long after, struct pass_cycles *passes, word count);
long become_traced(void);

/* rehearsal.c */
long try_hook(void);
long try_attach(void);

/* uring.c */
struct uring {
    long fd;
    u32 *sq_tail, *cq_head, *cq_tail, cq_mask;
    u8 *cqes;
};
long ring_open(struct uring *ring);
long ring_nops(struct uring *ring, u32 count);

/* commands */
long snapshot(void);
long sample(void);
long step_call(void);
long try_mechanism(const char *name);

#pragma GCC visibility pop
#endif
