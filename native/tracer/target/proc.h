/* The questions about a task that only the tracer asks of /proc. common/proc.h reads the files. */
#ifndef TARGET_PROC_H
#define TARGET_PROC_H

#include "common/proc.h"
#include "protocol/messages.h"

/* True from the start of the task's exit. The task may take long to become a zombie: the first process of a pid
 * namespace waits until all the others have been reaped. */
bool has_begun_to_end(int tid);

/* The kernel's workers for io_uring, vhost and KVM are listed among a process's threads, but never run its code. */
bool is_io_worker(int tid);

/* True if the task has a handler for the signal. */
bool catches_signal(int tid, int signal);

/* True if the thread has a real-time policy, or its process has the limit that goes with one, RLIMIT_RTTIME. */
bool is_real_time(int tid);

/* True if RLIMIT_DATA or RLIMIT_AS is below 4 GiB. */
bool has_memory_limit(int tid);

struct program_message describe_program(int pid);

/* The result's `tid` is 0 if the thread's name cannot be read. */
struct thread_message describe_thread(int tid);

/* Reads the CPU time of all the process's threads, ended ones too, in nanoseconds. Returns false if the process is
 * gone, or if the kernel does not tell. */
bool read_cpu_time(int pid, u64 *time);

/* Returns where the stack of the process's first thread began, or 0 if that cannot be read. */
word initial_stack_pointer(int pid);

/* Returns a descriptor of ours for the process's open file, or -1 with errno set. The caller closes it. */
int copy_descriptor(int pid, int descriptor);

#endif
