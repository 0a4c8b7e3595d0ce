/* A task's files in /proc. Owns nothing: the caller frees or closes what it gets. */
#ifndef TARGET_PROC_H
#define TARGET_PROC_H

#include <dirent.h>
#include <sys/stat.h>

#include "protocol/messages.h"

enum { PROC_PATH_ROOM = 64 };

void proc_path(char path[PROC_PATH_ROOM], int tid, const char *name);
int proc_open(int tid, const char *name, int flags);
DIR *proc_list(int tid, const char *name);
bool proc_stat(int tid, const char *name, struct stat *status);

/* The next entry of such a folder that is a number; -1 at its end. */
int next_number_in(DIR *folder);

/* The whole file, with a 0 byte after it; NULL if it cannot be opened. `size` may be NULL. */
char *proc_read(int tid, const char *name, size_t *size);

/* A line of its status, such as "TracerPid"; -1 if there is none. */
long status_number(int tid, const char *name);

/* One of the numbers on such a line, counted from 0; 0 if there is none. */
u64 status_field(int tid, const char *name, int index, int base);

/* What its stat says. The faults are the minor and major page faults of the whole process. */
struct task_stat {
    bool is_zombie;
    bool is_leader;
    int parent;
    u64 threads;
    u64 own_faults;
    u64 reaped_faults; /* of the children that it has waited for, and of those that they have waited for */
};

/* False if the task is gone, is being reaped, or is hidden from us. */
bool read_task_stat(int tid, struct task_stat *stat);

/* It is gone, or a zombie. */
bool has_ended(int tid);

/* It need not be a zombie yet: the first process of a pid namespace waits until all the others are collected. */
bool has_begun_to_end(int tid);

/* The kernel's workers for io_uring, vhost and KVM are listed with the others, but never run the program's code. */
bool is_io_worker(int tid);

bool catches_signal(int tid, int signal);

/* RLIMIT_RTTIME, which kills a real-time thread that runs for too long without sleeping. */
bool has_real_time_limit(int tid);

struct program_message describe_program(int pid);

/* Its `tid` is 0 if the name cannot be read. */
struct thread_message describe_thread(int tid);

/* Of all its threads, ended ones too, in nanoseconds. False if it has gone, or the kernel does not tell. */
bool read_cpu_time(int pid, u64 *time);

/* 0 if its auxiliary vector has no such entry. */
word auxv_value(int tid, u32 type);

/* Of the program that it has exec'd, in bytes. The task need not be stopped. */
size_t word_size_of_program(int tid);

/* Where its first thread's stack began; 0 if that cannot be read. */
word initial_stack_pointer(int pid);

#endif
