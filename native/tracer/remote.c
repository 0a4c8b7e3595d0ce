/* A task's /proc files, memory and registers. */
#include "tracer.h"

#include <elf.h>
#include <sched.h>
#include <sys/uio.h>

static int open_proc(int tid, const char *name, int flags) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", tid, name);
    return open(path, flags | O_CLOEXEC);
}

char *proc_text(int tid, const char *name, size_t *size) {
    int fd = open_proc(tid, name, O_RDONLY);
    if (fd < 0) return NULL;
    size_t room = 4096, used = 0;
    char *text = allocate(room);
    for (ssize_t got; (got = TEMP_FAILURE_RETRY(read(fd, text + used, room - used - 1))) > 0;)
        if ((used += got) == room - 1 && !(text = realloc(text, room *= 2))) give_up("memory", ENOMEM);
    close(fd);
    text[used] = 0;
    if (size) *size = used;
    return text;
}

/* A number, or the code of a letter; -1 if it is not there. */
long status_field(int tid, const char *name) {
    char *text = proc_text(tid, "status", NULL), key[32];
    int size = snprintf(key, sizeof key, "\n%s:\t", name);
    char *at = text ? strstr(text, key) : NULL;
    long value = !at ? -1 : at[size] > '9' ? at[size] : atol(at + size);
    free(text);
    return value;
}

bool has_ended(int tid) {
    long state = status_field(tid, "State");
    return state < 0 || state == 'Z' || state == 'X';
}

/* The caller frees both results. */
size_t read_maps(int tid, struct mapping **mappings, char **text) {
    size_t size = 0, count = 0;
    char *rest = *text = proc_text(tid, "maps", &size);
    *mappings = rest ? allocate((size / 32 + 1) * sizeof **mappings) : NULL;
    for (char *line; (line = strsep(&rest, "\n"));) {
        struct mapping *m = &(*mappings)[count];
        int name = 0;
        if (sscanf(line, "%lx-%lx %4s %*s %*s %*s %n", &m->start, &m->end, m->permissions, &name) == 3)
            m->name = line + name, count++;
    }
    return count;
}

static bool read_plainly(int tid, word address, void *to, size_t size) {
    return process_vm_readv(tid, &(struct iovec){to, size}, 1, &(struct iovec){(void *)address, size}, 1, 0) ==
           (ssize_t)size;
}

/* By the process itself: /proc/PID/mem reads through a guard page. */
bool is_readable(int tid, word address) { return read_plainly(tid, address, &(char){0}, 1); }

bool peek(int tid, word address, void *to, size_t size) {
    if (read_plainly(tid, address, to, size)) return true;
    int fd = open_proc(tid, "mem", O_RDONLY);
    bool whole = fd >= 0 && pread(fd, to, size, address) == (ssize_t)size;
    if (fd >= 0) close(fd);
    return whole;
}

/* Writes through read-only protection, into the process's private copy of the page. */
bool poke(int tid, word address, const void *from, size_t size) {
    int fd = size > 2 * sizeof(word) ? open_proc(tid, "mem", O_WRONLY) : -1;
    bool whole = fd >= 0 && pwrite(fd, from, size, address) == (ssize_t)size;
    if (fd >= 0) close(fd);
    for (word at = address & -sizeof(word); !whole && at < address + size; at += sizeof(word)) {
        errno = 0;
        word value = ptrace(PTRACE_PEEKDATA, tid, at, 0);
        for (word i = 0; i < sizeof value; i++)
            if (at + i - address < size) ((u8 *)&value)[i] = ((const u8 *)from)[at + i - address];
        if (errno || ptrace(PTRACE_POKEDATA, tid, at, value)) return false;
    }
    return true;
}

#ifdef __x86_64__
/* The task's ABI, or -1. */
int get_registers(int tid, registers *to) {
    return ptrace(PTRACE_GETREGS, tid, 0, to) ? -1 : to->cs == 0x23 ? COMPAT : NATIVE;
}

bool set_registers(int tid, const registers *from) { return !ptrace(PTRACE_SETREGS, tid, 0, from); }

/* As the hook's thread_pointer() will see it. */
word thread_pointer_of(int tid, const registers *r, int abi) {
    u32 descriptor[4], self = 0;
    if (abi == NATIVE) return r->fs_base;
    if (r->gs && !ptrace(PTRACE_GET_THREAD_AREA, tid, r->gs >> 3, descriptor))
        peek(tid, descriptor[1], &self, sizeof self);
    return self;
}
#define NUMBER(r) ((r)->orig_rax & 0xffff)
#define FIRST_ARGUMENT(r) (abi == COMPAT ? (u32)(r)->rbx : (r)->rdi)
#define NR_CLONE (abi == COMPAT ? 120 : 56)
#else
int get_registers(int tid, registers *to) {
    struct iovec where = {to, sizeof *to};
    return ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &where) ? -1 : where.iov_len == sizeof *to ? NATIVE : FOREIGN;
}

bool set_registers(int tid, const registers *from) {
    return !ptrace(PTRACE_SETREGSET, tid, NT_PRSTATUS, &(struct iovec){(void *)from, sizeof *from});
}

word thread_pointer_of(int tid, const registers *r, int abi) {
    word value = 0;
    (void)r, (void)abi;
    ptrace(PTRACE_GETREGSET, tid, NT_ARM_TLS, &(struct iovec){&value, sizeof value});
    return value;
}
#define NUMBER(r) ((r)->regs[8])
#define FIRST_ARGUMENT(r) ((r)->regs[0])
#define NR_CLONE 220
#endif

/* The event's kind is only a guess: it goes by the exit signal, not by what is shared. */
u64 clone_flags(int tid, const registers *r, int abi, int event) {
    enum { NR_CLONE3 = 435 };
    u64 flags;
    if (abi >= 0 && abi != FOREIGN && NUMBER(r) == NR_CLONE) return FIRST_ARGUMENT(r);
    if (abi >= 0 && abi != FOREIGN && NUMBER(r) == NR_CLONE3 && peek(tid, FIRST_ARGUMENT(r), &flags, 8)) return flags;
    return event == PTRACE_EVENT_FORK ? 0 : CLONE_VM | (event == PTRACE_EVENT_VFORK ? CLONE_VFORK : CLONE_THREAD);
}
