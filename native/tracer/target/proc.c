#include "tracer/target/proc.h"

#include <ctype.h>
#include <errno.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { NR_PIDFD_OPEN = 434, NR_PIDFD_GETFD = 438 };

bool has_begun_to_end(int tid) {
    struct task_stat stat;
    return !read_task_stat(tid, &stat) || stat.is_exiting;
}

bool is_io_worker(int tid) {
    struct task_stat stat;
    read_task_stat(tid, &stat);
    return stat.is_io_worker;
}

bool catches_signal(int tid, int signal) {
    enum { HEXADECIMAL = 16 };
    return (status_field(tid, "SigCgt", 0, HEXADECIMAL) >> (signal - 1) & 1) != 0;
}

/* `name` starts a line of the task's limits. UINT64_MAX if there is none. */
static u64 soft_limit(int tid, const char *name) {
    enum { DECIMAL = 10 };
    char *limits = proc_read(tid, "limits", NULL);
    if (limits == NULL) {
        return UINT64_MAX;
    }
    const char *line = strstr(limits, name);
    u64 limit = UINT64_MAX;
    if (line != NULL) {
        const char *value = line + strlen(name);
        if (isdigit(value[strspn(value, " ")])) {
            limit = strtoull(value, NULL, DECIMAL);
        }
    }
    free(limits);
    return limit;
}

bool is_real_time(int tid) {
    int policy = (int)syscall(SYS_sched_getscheduler, tid) & ~SCHED_RESET_ON_FORK;
    return policy == SCHED_FIFO || policy == SCHED_RR || soft_limit(tid, "Max realtime timeout") != UINT64_MAX;
}

bool has_memory_limit(int tid) {
    const u64 ample = 1ULL << 32;
    return soft_limit(tid, "Max data size") < ample || soft_limit(tid, "Max address space") < ample;
}

struct program_message describe_program(int pid) {
    struct program_message program = {.pid = pid};
    char *name = proc_read(pid, "comm", NULL);
    if (name != NULL) {
        name[strcspn(name, "\n")] = '\0';
        memcpy(program.name, name, strnlen(name, sizeof program.name));
    }
    free(name);
    return program;
}

struct thread_message describe_thread(int tid) {
    struct program_message named = describe_program(tid);
    struct thread_message thread = {0};
    if (named.name[0] != '\0') {
        thread.tid = tid;
        memcpy(thread.name, named.name, sizeof thread.name);
    }
    return thread;
}

bool read_cpu_time(int pid, u64 *time) {
    clockid_t clock = 0;
    struct timespec reading;
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &reading) != 0) {
        return false;
    }
    *time = reading.tv_sec * SECOND + reading.tv_nsec;
    return true;
}

word initial_stack_pointer(int pid) {
    struct task_stat stat;
    read_task_stat(pid, &stat);
    return stat.stack_start;
}

int copy_descriptor(int pid, int descriptor) {
    int process = (int)syscall(NR_PIDFD_OPEN, pid, 0);
    if (process < 0) {
        return -1;
    }
    int copy = (int)syscall(NR_PIDFD_GETFD, process, descriptor, 0);
    int error = errno;
    close(process);
    errno = error;
    return copy;
}
