/* What Python and top's sampler say to each other, over the sampler's stdin and stdout.
 *
 * Python writes the settings, and the sampler answers with a greeting. After that Python sends requests, and the
 * sampler answers each. The sampler ends when its stdin does. */
#ifndef PROTOCOL_SAMPLER_H
#define PROTOCOL_SAMPLER_H

#include "protocol/types.h"

/* The CPUs' numbers follow, and then the pids that the user named, each as a u32. */
struct settings {
    u64 duration_ns; /* the sampler keeps to it even while Python is busy. 0: no end */
    u32 period_ns;
    u32 cpu_count;
    u32 pid_count;
    bool chooses_all; /* sample every process in reach */
};

enum failure {
    FAILURE_NONE,
    FAILURE_EVENT,
    FAILURE_RING,
};

/* The numbers of the CPUs that are sampled follow, each as a u32. */
struct greeting {
    u32 failure; /* an enum failure */
    u32 error;   /* its errno */
    u32 cpu_count;
    bool sees_machine;
    bool sees_kernel;
};

enum request_kind {
    /* Sample these processes too. The answer is a u32: how many of them had not been chosen yet. */
    REQUEST_KIND_CHOOSE,
    /* Start counting. The answer is a u32: an errno if every chosen process is refused, or else 0. */
    REQUEST_KIND_BEGIN,
    /* The answer is a struct batch: all that has happened since the last one. */
    REQUEST_KIND_BATCH,
};

/* The pids of a REQUEST_KIND_CHOOSE follow, each as a u32. */
struct request {
    u32 kind; /* an enum request_kind */
    u32 pid_count;
};

/* A struct process_update follows for each of the batch's processes. */
struct batch {
    u64 elapsed_ns;
    u64 lost;          /* records that the kernel dropped because a ring was full */
    u64 throttled;     /* times that the kernel paused an event */
    u64 outside;       /* samples of processes in other pid namespaces */
    u64 brief_threads; /* where events are per thread: the threads that ended without a sample */
    u32 process_count;
    u32 chosen_left;      /* how many of the processes that were asked for, and their children, still run */
    bool has_stopped_cpu; /* a CPU's timer stands still, as it does for good once that CPU has been offline */
};

enum { NAME_SIZE = 16, LONGEST_TITLE = 4096 };

/* What has happened to one process since the last batch. The sampler sends an update if the process has samples, has
 * ended, cannot be sampled, or was asked for by its pid. The process's title follows, and then its spots. */
struct process_update {
    u64 serial; /* identifies the process, even if its pid is used again */
    u32 pid;
    u32 samples;    /* those taken while we knew where its vDSO is */
    u32 unplaced;   /* those taken while we did not know where its vDSO is */
    u32 title_size; /* the bytes of /proc/PID/cmdline that follow, or 0 if it could not be read */
    u32 spot_count;
    u32 refusal; /* an errno that says why it cannot be sampled, or 0 */
    bool has_ended;
    bool has_moved_vdso; /* so some samples were compared with the vDSO's old address */
    u8 name[NAME_SIZE];  /* empty if unknown */
};

/* Which of the kernel's vDSOs. */
enum image { IMAGE_NATIVE, IMAGE_COMPAT, IMAGE_X32 };

enum {
    STACK_BYTES = 192, /* of the user stack in each sample: enough for the frames of the vDSO's helpers */
    MOST_POINTERS = 6,
    NOT_IN_VDSO = 0xffff,
};

/* A sample whose user pc is in the vDSO. Addresses are offsets from the vDSO's start. */
struct spot {
    u16 pc;
    u16 link; /* x30 on aarch64. On x86-64 rcx, where a syscall leaves its return address. Or NOT_IN_VDSO */
    u16 pointers[MOST_POINTERS];  /* the first words on the stack that point into the vDSO */
    u8 pointed_at[MOST_POINTERS]; /* where each was, in bytes from the stack pointer */
    u8 pointer_count;
    u8 stack_seen; /* how many bytes of the stack were searched for `pointers` */
    u8 image;      /* an enum image */
    bool in_kernel;
};

#endif
