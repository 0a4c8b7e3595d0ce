#include "tracer/target/remote.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tracer/target/proc.h"

/* Up to this size, a few ptrace calls are quicker than opening the task's memory. */
enum { SMALL_WRITE = 2 * sizeof(word) };

static bool read_as_the_task_would(int tid, word address, void *to, size_t size) {
    struct iovec here = {.iov_base = to, .iov_len = size};
    struct iovec there = {.iov_base = (void *)address, .iov_len = size};
    return process_vm_readv(tid, &here, 1, &there, 1, 0) == (ssize_t)size;
}

bool peek(int tid, word address, void *to, size_t size) {
    if (read_as_the_task_would(tid, address, to, size)) {
        return true;
    }
    int memory = proc_open(tid, "mem", O_RDONLY);
    if (memory < 0) {
        return false;
    }
    bool is_whole = pread(memory, to, size, (off_t)address) == (ssize_t)size;
    close(memory);
    return is_whole;
}

i64 peek_integer(int tid, word address, u32 size) {
    i64 value = 0;
    peek(tid, address, &value, size);
    if (size == sizeof(i32)) {
        return (i32)value;
    }
    return value;
}

bool is_readable(int tid, word address) {
    u8 byte = 0;
    return read_as_the_task_would(tid, address, &byte, 1);
}

static bool poke_through_proc(int tid, word address, const void *from, size_t size) {
    int memory = proc_open(tid, "mem", O_WRONLY);
    if (memory < 0) {
        return false;
    }
    bool is_whole = pwrite(memory, from, size, (off_t)address) == (ssize_t)size;
    close(memory);
    return is_whole;
}

static bool poke_by_words(int tid, word address, const u8 *from, size_t size) {
    for (word at = address - address % sizeof(word); at < address + size; at += sizeof(word)) {
        errno = 0;
        word value = ptrace(PTRACE_PEEKDATA, tid, at, 0);
        if (errno != 0) {
            return false;
        }
        u8 *bytes = (u8 *)&value;
        for (word i = 0; i < sizeof value; i++) {
            if (at + i >= address && at + i < address + size) {
                bytes[i] = from[at + i - address];
            }
        }
        if (ptrace(PTRACE_POKEDATA, tid, at, value) != 0) {
            return false;
        }
    }
    return true;
}

/* A kernel can be set to refuse forced writes through /proc, while ptrace's still work. */
bool poke(int tid, word address, const void *from, size_t size) {
    if (size > SMALL_WRITE && poke_through_proc(tid, address, from, size)) {
        return true;
    }
    return poke_by_words(tid, address, from, size);
}
