/* Reads a task's files in /proc. A task is a process or a thread, and `tid` is its id. Nothing here stops the task.
 * The caller frees or closes what these functions return. */
#ifndef COMMON_PROC_H
#define COMMON_PROC_H

#include <dirent.h>
#include <sys/stat.h>

#include "protocol/types.h"

enum { PROC_PATH_ROOM = 64, TASK_NAME_ROOM = 16 };

/* Any file: these four take /proc/TID/NAME. The last three fail as open(), opendir() and stat() do, and set errno. */

void proc_path(char path[PROC_PATH_ROOM], int tid, const char *name);
int proc_open(int tid, const char *name, int flags);
DIR *proc_list(int tid, const char *name);
bool proc_stat(int tid, const char *name, struct stat *status);

/* Returns the whole file, followed by a 0 byte, or NULL if the file cannot be opened. `size` may be NULL. */
char *proc_read(int tid, const char *name, size_t *size);

/* Returns the next entry whose name is a number, in a folder such as /proc or /proc/TID/task. Returns -1 at the end. */
int next_number_in(DIR *folder);

/* /proc/TID/status */

/* Returns the number on a line such as "TracerPid", or -1 if there is no such line. */
long status_number(int tid, const char *name);

/* Returns one of several numbers on a line, counted from 0. Returns 0 if there is no such number. */
u64 status_field(int tid, const char *name, int index, int base);

/* True if the task is gone or is a zombie. */
bool has_ended(int tid);

/* /proc/TID/stat. The kernel adds up all the threads of the process for each read, so status is often quicker. */

struct task_stat {
    char name[TASK_NAME_ROOM]; /* it ends with a 0 byte */
    bool is_zombie;
    bool is_exiting; /* true from the start of the task's exit, and so for a zombie too */
    bool is_leader;
    bool is_kernel_thread;
    bool is_io_worker; /* a thread that the kernel adds to a process, for io_uring, vhost or KVM */
    int parent;

    /* The rest describes the whole process. */
    u64 threads;
    u64 cpu_ticks;     /* user time and system time */
    u64 own_faults;    /* minor and major page faults */
    u64 reaped_faults; /* the page faults of the children that it has waited for, and of their own reaped children */
    word stack_start;  /* 0 if we may not see it */
};

/* Returns false if the task is gone, is being reaped, or is hidden from us. Members that could not be read are 0. */
bool read_task_stat(int tid, struct task_stat *stat);

/* /proc/TID/auxv, which is the auxiliary vector of a 32-bit or a 64-bit program */

/* Sets `value` to 0 if the vector has no entry of this type. Returns false if there is no vector to read: we may not
 * read it, the task has ended, or the task is in the middle of an exec. */
bool read_auxv_value(int tid, u32 type, word *value);

/* Returns 0 if the vector has no entry of this type, or cannot be read. */
word auxv_value(int tid, u32 type);

/* Returns the size in bytes of a pointer in the program that the task runs. */
size_t word_size_of_program(int tid);

#endif
