/* What Python and the probe say to each other, over the probe's stdin and stdout.
 *
 * The probe's first argument, "serve", "sample", "step" or "snapshot", chooses the conversation. The i386 probe talks
 * to a 64-bit Python, so every member has a fixed width. */
#ifndef PROTOCOL_PROBE_H
#define PROTOCOL_PROBE_H

#include "protocol/types.h"

/* serve: Python writes requests, and the probe writes a reply to each, in order. */

/* What the probe is asked to do. Each comment says what the request's target is for that action. */
enum action {
    ACTION_SYSCALL, /* a syscall's number. No witness sees it */
    ACTION_CALL,    /* a function's offset in the vDSO */
    ACTION_CONTROL, /* a syscall's number. A witness that works must catch it */
    ACTION_SET_UP,  /* an enum setting */
    ACTION_LOOP,    /* as the way says. The loop is timed */
    ACTION_MARKED,  /* as the way says. One call, between syscalls that mark it in a kernel trace */
};

/* What the probe can put itself under. None of these can be undone. A witness reports the syscalls that a call makes.
 */
enum setting {
    SETTING_SECCOMP = 1, /* a witness of syscalls, by a seccomp filter */
    SETTING_SUD,         /* a witness of syscalls, by Syscall User Dispatch */
    SETTING_FILTER,      /* a seccomp filter like a container's */
    SETTING_PTRACE,      /* a tracer that stops it at each syscall */
};

/* What a loop does. Each comment says what the request's target is for that way. */
enum way {
    WAY_VDSO,            /* a function's offset in the vDSO */
    WAY_SYSCALL,         /* a syscall's number */
    WAY_ORDER,           /* clock_gettime's offset. The result is how often the clock stepped back */
    WAY_NOTHING,         /* none: it calls an empty function */
    WAY_LIBC,            /* a function's place in the table of vdsoscope/calls.py */
    WAY_VSYSCALL,        /* an offset in the vsyscall page */
    WAY_SYSENTER,        /* a syscall's number */
    WAY_KERNEL_VSYSCALL, /* a syscall's number, for i386's __kernel_vsyscall */
    WAY_TRAP,            /* a syscall's number, for the witness to catch */
    WAY_URING,           /* how many no-ops to submit at once */
    WAY_AFTERMATH,       /* gettimeofday's offset. Arguments: enum work, enum after, a pointer to struct pass_cycles */
    WAY_CLOCK_STEPS,     /* none. Argument: a pointer to struct clock_steps */
};

/* Written by Python. */
struct request {
    u32 action;   /* enum action */
    u32 pointers; /* bit n: argument n is an offset into the reply's memory */
    u64 target;
    i64 arguments[6];
    u32 way;   /* enum way, for ACTION_LOOP and ACTION_MARKED */
    u32 count; /* of calls, for ACTION_LOOP */
};

/* Written by the probe around a loop. Both times are CLOCK_MONOTONIC_RAW, as seconds and nanoseconds. */
struct timing {
    i64 start[2];
    i64 end[2];
    u64 cycles; /* by the CPU's counter */
};

/* What every byte of a reply's memory holds before the call. */
enum { UNTOUCHED_BYTE = 0xa5 };

/* Written by the probe. */
struct reply {
    i64 result;
    u32 errno_changed;
    u32 syscall_count;
    u32 syscalls[8]; /* the numbers of those that the witness caught */
    u64 memory[16];  /* written by the call, through its pointers */
    struct timing timing;
};

/* The user code that WAY_AFTERMATH times, and what it does just before. */
enum work { WORK_BRANCHES, WORK_CACHE };
enum after { AFTER_NOTHING, AFTER_VDSO, AFTER_SYSCALL };

enum { AFTERMATH_PASSES = 8 };

/* Written by WAY_AFTERMATH into the reply's memory. */
struct pass_cycles {
    u64 sums[AFTERMATH_PASSES]; /* of each pass through the work, over the whole loop */
};

/* From one change of the clock to the next. */
struct clock_step {
    u64 ns;       /* by the clock */
    u64 cycles;   /* by the CPU's counter */
    u64 readings; /* of the clock, until it changed */
};

/* Written by WAY_CLOCK_STEPS into the reply's memory. */
struct clock_steps {
    u64 counter_hz;             /* 0 if the CPU does not state it */
    struct clock_step steps[5]; /* as many as fit */
};

/* sample: Python writes requests. To each the probe writes one byte that means nothing, left over from trying
 * whether the page can be read, then a struct sample_reply, then SAMPLE_SIZE bytes of the page. */

enum { SAMPLE_SIZE = SMALLEST_PAGE };

/* Written by Python. */
struct sample_request {
    i64 page;     /* as an offset from the vDSO */
    i64 function; /* clock_gettime, as an offset from the vDSO */
    i64 clock;
};

/* Written by the probe. The times are seconds and nanoseconds. */
struct sample_reply {
    u64 readable;  /* if 0, nothing else has a meaning */
    u64 steady;    /* the page was the same before and after the three readings */
    u64 counter;   /* the CPU's */
    i64 before[2]; /* the clock, just before the counter was read */
    i64 after[2];
};

/* step: Python writes one request. The probe single-steps that call in a child. It writes a struct step_reply, the
 * data pages as they were before the call and after it, and a struct step_registers for each stop. */

/* Written by Python. */
struct step_request {
    u64 function;     /* as an offset from the vDSO */
    i64 arguments[3]; /* a random state, if one is wanted, follows them */
    u32 pointers;     /* bit n: argument n is an offset into a page that starts with the reply's memory */
    u32 wants_random_state;
    u32 data_size; /* of all the data pages, which end where the image starts */
    u32 image_size;
    u32 most_stops;
    u32 on_copy; /* run a copy of the image and of its data, which no tick changes */
};

/* Written by the probe. */
struct step_reply {
    u64 vdso;           /* its address */
    u64 image;          /* the address of the one that was called: the vDSO, or its copy */
    u64 memory_address; /* in the child */
    u64 memory[4];      /* written by the call, through its pointers */
    u32 stops;          /* one before each instruction, and one after the last */
    u32 returned;       /* if 0, the call needed more stops than it was allowed */
};

/* Written by the probe: the start of it is NT_PRSTATUS, in the probe's own words. */
struct step_registers {
    u64 raw[34];
};

/* snapshot: the probe writes this header, the text of its /proc/self/maps, and its whole vDSO mapping. */
struct snapshot_header {
    u64 vdso; /* its address; 0 if there is none */
    u64 maps_size;
};

#endif
