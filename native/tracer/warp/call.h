/* A syscall that the warp's filter has stopped. Its handler may answer it, or change what the kernel will see.
 *
 * The program's own memory is never changed for that: an argument is pointed at a copy below the stack pointer, where
 * a signal's frame could go too. At the syscall's exit every register is put back. Owns each task's call. */
#ifndef WARP_CALL_H
#define WARP_CALL_H

#include "tracer/syscalls/time_arguments.h"
#include "tracer/warp/clocks.h"

struct call;

/* Runs at the syscall's exit, and returns the result that the program is to see. */
typedef i64 exit_handler(struct call *call, i64 result);

struct call {
    struct session *session;
    struct task *task;
    struct warp_clocks *clocks;
    struct syscall
        syscall; /* as the program made it. If that had its arguments in memory, the call that it stands for */
    struct time_arguments times;

    enum known_syscall for_kernel;
    word arguments_for_kernel[SYSCALL_ARGUMENTS];
    bool is_changed;
    u8 block_argument; /* the one that points at the arguments in memory; 0 if they are in registers */
    word lowest_copy;
    struct registers at_entry; /* if it is changed */
    exit_handler *on_exit;
    bool awaits_exit;
};

struct call *call_of(const struct task *task);

/* NULL if the kernel will refuse it, or it has nothing to do with time. */
struct call *begin_call(struct session *session, struct task *task, const struct syscall *syscall);

/* After the handler: have the kernel make the call as it now is. */
void commit_call(struct call *call);

void finish_call(struct session *session, struct task *task, struct syscall_outcome outcome);

/* For a task that is at its call's exit, when the main loop has yet to hear of that stop. */
void finish_call_early(struct task *task);

/* Arguments count from 1. Number 0, for one that the syscall lacks, reads as 0. */
word argument(const struct call *call, int number);
void change_argument(struct call *call, int number, word value);

/* The handler must also change the arguments to suit. */
void replace_syscall(struct call *call, enum known_syscall other);

/* The kernel does not make the call. */
void answer_call(const struct call *call, i64 result);

/* Returns where the bytes now lie in the process. If there is no room, the warp is given up. */
word copy_to_stack(struct call *call, const void *bytes, size_t size);

#endif
