/* The perf events that we open, and the layout of what they write. A timer drives them, so they need no PMU. */
#ifndef SAMPLER_EVENTS_H
#define SAMPLER_EVENTS_H

#include <linux/perf_event.h>

#include "protocol/sampler.h"

/* What the kernel lets this user have. */
struct access {
    u32 period_ns;
    bool sees_machine; /* an event for each CPU. Otherwise one for each thread on each CPU */
    bool sees_kernel;
};

/* Every record but a sample ends with this, and a sample starts with it. */
struct record_origin {
    u32 pid;
    u32 tid;
    u64 time;
    u64 event_id; /* of the event that we opened, if this one was inherited from it */
};

/* A kernel thread's ends early, after a `register_abi` of none. */
struct sample_record {
    struct perf_event_header header;
    struct record_origin origin;
    u64 register_abi;
    u64 link; /* as in struct spot */
    u64 stack_pointer;
    u64 pc;
    u64 stack_room;
    u8 stack[STACK_BYTES];
    u64 stack_size;
};

/* Finds the widest access by trying. False, with errno, if there is none. */
bool find_access(struct access *access);

/* The event that owns a CPU's ring. It samples that CPU if we see the machine. -1 on failure, with errno. */
int open_cpu_event(const struct access *access, u32 cpu);

/* One that samples a thread, and all that it starts, into the ring of `cpu_event`. */
int open_thread_event(const struct access *access, u32 tid, u32 cpu, int cpu_event);

void disable_event(int event);

/* Whether the event of a whole CPU still counts time. */
bool is_timer_running(int cpu_event);

#endif
