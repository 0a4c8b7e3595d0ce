#include "sampler/events.h"

#include <asm/perf_regs.h>
#include <errno.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* A sample has them in the order of their numbers, which on both machines is that of struct sample_record. */
#ifdef __x86_64__
#define USER_REGISTERS (1ULL << PERF_REG_X86_CX | 1ULL << PERF_REG_X86_SP | 1ULL << PERF_REG_X86_IP)
#else
#define USER_REGISTERS (1ULL << PERF_REG_ARM64_LR | 1ULL << PERF_REG_ARM64_SP | 1ULL << PERF_REG_ARM64_PC)
#endif

enum { EVERY_TASK = -1, OUR_THREAD = 0, NO_GROUP = -1 };

static struct perf_event_attr sampling(const struct access *access) {
    return (struct perf_event_attr){
        .size = sizeof(struct perf_event_attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = access->period_ns,
        .sample_type =
            PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
        .sample_regs_user = USER_REGISTERS,
        .sample_stack_user = STACK_BYTES,
        .exclude_kernel = !access->sees_kernel,
        .exclude_idle = true,
        /* Forks, execs and mappings tell where the vDSO was in a process that is gone by the time we look. */
        .task = true,
        .comm = true,
        .comm_exec = true,
        .mmap = true,
        .sample_id_all = true,
        /* The default clock may differ between CPUs. */
        .use_clockid = true,
        .clockid = CLOCK_MONOTONIC,
    };
}

static int open_event(struct perf_event_attr *attributes, int task, u32 cpu) {
    return (int)syscall(SYS_perf_event_open, attributes, task, cpu, NO_GROUP, PERF_FLAG_FD_CLOEXEC);
}

int open_cpu_event(const struct access *access, u32 cpu) {
    struct perf_event_attr attributes = sampling(access);
    if (access->sees_machine) {
        return open_event(&attributes, EVERY_TASK, cpu);
    }
    attributes.config = PERF_COUNT_SW_DUMMY;
    return open_event(&attributes, OUR_THREAD, cpu);
}

int open_thread_event(const struct access *access, u32 tid, u32 cpu, int cpu_event) {
    struct perf_event_attr attributes = sampling(access);
    attributes.inherit = true;
    int event = open_event(&attributes, (int)tid, cpu);
    if (event >= 0 && ioctl(event, PERF_EVENT_IOC_SET_OUTPUT, cpu_event) != 0) {
        int error = errno;
        close(event);
        errno = error;
        return -1;
    }
    return event;
}

void disable_event(int event) {
    ioctl(event, PERF_EVENT_IOC_DISABLE, 0);
}

bool is_timer_running(int cpu_event) {
    u64 earlier = 0;
    u64 later = 0;
    return read(cpu_event, &earlier, sizeof earlier) == sizeof earlier &&
           read(cpu_event, &later, sizeof later) == sizeof later && later != earlier;
}

static bool is_granted(u32 cpu, struct access *access, bool sees_machine, bool sees_kernel) {
    access->sees_machine = sees_machine;
    access->sees_kernel = sees_kernel;
    int event = open_cpu_event(access, cpu);
    if (event < 0) {
        return false;
    }
    close(event);
    return true;
}

bool find_access(struct access *access) {
    /* The CPU that we run on is the only one that is sure to be online. */
    int cpu = sched_getcpu();
    if (cpu < 0) {
        cpu = 0;
    }
    return is_granted(cpu, access, true, true) || is_granted(cpu, access, true, false) ||
           is_granted(cpu, access, false, true) || is_granted(cpu, access, false, false);
}
