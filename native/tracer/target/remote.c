#include "tracer/target/remote.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tracer/target/maps.h"
#include "tracer/target/proc.h"

static ssize_t read_as_the_task_would(int tid, word address, void *to, size_t size) {
    struct iovec here = {.iov_base = to, .iov_len = size};
    struct iovec there = {.iov_base = (void *)address, .iov_len = size};
    return process_vm_readv(tid, &here, 1, &there, 1, 0);
}

/* This also reads what the task itself may not. */
static ssize_t read_through_proc(int tid, word address, void *to, size_t size) {
    int memory = proc_open(tid, "mem", O_RDONLY);
    if (memory < 0) {
        return -1;
    }
    ssize_t got = pread(memory, to, size, (off_t)address);
    close(memory);
    return got;
}

/* How many of these bytes the task's mappings let it read. */
static size_t readable_size(int tid, word address, size_t size) {
    struct maps maps = read_maps(tid);
    word end = address;
    const struct mapping *mapping = mapping_at(&maps, end);
    while (mapping != NULL && mapping->is_readable && end - address < size) {
        end = mapping->end;
        mapping = mapping_at(&maps, end);
    }
    free_maps(&maps);
    if (end - address < size) {
        return end - address;
    }
    return size;
}

size_t peek_some(int tid, word address, void *to, size_t size) {
    ssize_t got = read_as_the_task_would(tid, address, to, size);
    /* gVisor may lack process_vm_readv. */
    if (got < 0 && errno == ENOSYS) {
        got = read_through_proc(tid, address, to, readable_size(tid, address, size));
    }
    if (got < 0) {
        return 0;
    }
    return got;
}

bool peek(int tid, word address, void *to, size_t size) {
    return read_as_the_task_would(tid, address, to, size) == (ssize_t)size ||
           read_through_proc(tid, address, to, size) == (ssize_t)size;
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
    return peek_some(tid, address, &byte, 1) == 1;
}

/* gVisor may lack process_vm_writev. */
void poke_if_writable(int tid, word address, const void *from, size_t size) {
    struct iovec here = {.iov_base = (void *)from, .iov_len = size};
    struct iovec there = {.iov_base = (void *)address, .iov_len = size};
    if (process_vm_writev(tid, &here, 1, &there, 1, 0) < 0 && errno != EFAULT &&
        readable_size(tid, address, size) == size) {
        poke(tid, address, from, size);
    }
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

/* /proc goes first, as a tracer that is killed cannot leave such a write half done. But a kernel can be set to refuse
 * forced writes there, while ptrace's still work. */
bool poke(int tid, word address, const void *from, size_t size) {
    if (poke_through_proc(tid, address, from, size)) {
        return true;
    }
    return poke_by_words(tid, address, from, size);
}
