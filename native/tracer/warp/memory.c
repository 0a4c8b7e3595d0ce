#include "tracer/warp/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tracer/target/proc.h"
#include "tracer/target/remote.h"

void open_memory(struct task *task) {
    int opened = proc_open(task->tracee.tid, "mem", O_RDWR);
    task->space->memory = 0;
    if (opened > 0) {
        task->space->memory = opened;
    }
}

void close_memory(struct session *session, struct space *space) {
    (void)session;
    if (space->memory != 0) {
        close(space->memory);
    }
}

void give_up(struct session *session, const struct task *task, enum problem problem) {
    /* Nothing can be done with a task that has been killed, and nothing need be. */
    if (task->tracee.is_dead || has_begun_to_end(task->tracee.tid)) {
        return;
    }
    kill(task->tracee.pid, SIGKILL);
    report_problem(session, task->space, problem);
    session->must_leave = true;
}

/* After process_vm_readv or its twin has failed: the descriptor to try instead, or 0. */
static int other_way_in(struct session *session, const struct task *task) {
    if (errno == EFAULT || errno == ESRCH) {
        return 0;
    }
    /* In a blurred space, another process has memory of its own. */
    const struct space *space = task->space;
    if (space->memory == 0 || (space->is_blurred && space->program.pid != task->tracee.pid)) {
        give_up(session, task, PROBLEM_UNREADABLE);
        return 0;
    }
    return space->memory;
}

bool read_memory(struct session *session, const struct task *task, word address, void *to, size_t size) {
    struct iovec here = {.iov_base = to, .iov_len = size};
    struct iovec there = {.iov_base = (void *)address, .iov_len = size};
    ssize_t done = process_vm_readv(task->tracee.tid, &here, 1, &there, 1, 0);
    if (done < 0) {
        int memory = other_way_in(session, task);
        return memory != 0 && pread(memory, to, size, (off_t)address) == (ssize_t)size;
    }
    return done == (ssize_t)size;
}

bool write_memory(struct session *session, const struct task *task, word address, const void *from, size_t size) {
    struct iovec here = {.iov_base = (void *)from, .iov_len = size};
    struct iovec there = {.iov_base = (void *)address, .iov_len = size};
    ssize_t done = process_vm_writev(task->tracee.tid, &here, 1, &there, 1, 0);
    if (done < 0) {
        int memory = other_way_in(session, task);
        return memory != 0 && pwrite(memory, from, size, (off_t)address) == (ssize_t)size;
    }
    return done == (ssize_t)size;
}

word write_below(struct session *session, const struct task *task, word limit, const void *from, size_t size) {
    enum { STACK_ALIGNMENT = 16 };
    word address = (limit - size) / STACK_ALIGNMENT * STACK_ALIGNMENT;
    if (write_memory(session, task, address, from, size)) {
        return address;
    }
    /* Only a write through /proc makes the first thread's stack grow. But it also succeeds on a guard page, which
     * the syscall could not read.
     */
    int tid = task->tracee.tid;
    if (!poke(tid, address, from, size) || !is_readable(tid, address)) {
        give_up(session, task, PROBLEM_NO_ROOM_ON_STACK);
    }
    return address;
}
