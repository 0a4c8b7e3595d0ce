#include "tracer/warp/blocked.h"

#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "tracer/target/maps.h"
#include "tracer/target/remote.h"
#include "tracer/warp/call.h"
#include "tracer/warp/sockets.h"

enum { MOST_DESCRIPTORS = 1 << 20, DECIMAL = 10 };

/* The descriptors that one thread waits on. An epoll among them adds its own. */
struct awaited {
    int tid;
    int *numbers;
    size_t count;
};

static void add_awaited(struct awaited *awaited, int number) {
    awaited->numbers = reallocate(awaited->numbers, (awaited->count + 1) * sizeof number);
    awaited->numbers[awaited->count] = number;
    awaited->count++;
}

static bool add_epoll_members(struct awaited *awaited, int epoll) {
    static const char label[] = "\ntfd:";
    char *text = read_fdinfo(awaited->tid, epoll);
    if (text == NULL) {
        return false;
    }
    for (const char *line = strstr(text, label); line != NULL; line = strstr(line + 1, label)) {
        add_awaited(awaited, (int)strtol(line + strlen(label), NULL, DECIMAL));
    }
    free(text);
    return awaited->count < MOST_DESCRIPTORS;
}

static bool add_polled(struct awaited *awaited, word address, u32 count) {
    if (count > MOST_DESCRIPTORS) {
        return false;
    }
    struct pollfd *entries = allocate((count + 1) * sizeof *entries);
    bool is_read = count == 0 || peek(awaited->tid, address, entries, count * sizeof *entries);
    for (u32 i = 0; is_read && i < count; i++) {
        if (entries[i].fd >= 0) {
            add_awaited(awaited, entries[i].fd);
        }
    }
    free(entries);
    return is_read;
}

static bool add_selected(struct awaited *awaited, word address, u32 count) {
    if (address == 0 || count == 0 || count > MOST_DESCRIPTORS) {
        return count <= MOST_DESCRIPTORS;
    }
    size_t size = (count + CHAR_BIT - 1) / CHAR_BIT;
    u8 *bits = allocate(size);
    bool is_read = peek(awaited->tid, address, bits, size);
    for (u32 number = 0; is_read && number < count; number++) {
        if (has_bit(bits[number / CHAR_BIT], number % CHAR_BIT)) {
            add_awaited(awaited, (int)number);
        }
    }
    free(bits);
    return is_read;
}

static bool has_file_with_inode(const char *path, word inode) {
    DIR *folder = opendir(path);
    if (folder == NULL) {
        return false;
    }
    const struct dirent *entry = readdir(folder);
    while (entry != NULL && entry->d_ino != inode) {
        entry = readdir(folder);
    }
    bool is_found = entry != NULL;
    closedir(folder);
    return is_found;
}

/* Any process can open such a file, as it can a named semaphore. */
static bool is_in_named_file(int tid, word address) {
    struct maps maps = read_maps(tid);
    const struct mapping *mapping = mapping_at(&maps, address);
    bool has_name = mapping == NULL || (mapping->name[0] == '/' && strstr(mapping->name, " (deleted)") == NULL);
    /* Whoever creates a semaphore has mapped it under a first name, which is gone although the file is not. */
    if (!has_name && strncmp(mapping->name, "/dev/shm/sem.", strlen("/dev/shm/sem.")) == 0) {
        has_name = has_file_with_inode("/dev/shm", mapping->inode);
    }
    free_maps(&maps);
    return has_name;
}

/* Such a syscall waits only for threads, children, signals and time. */
static bool needs_no_descriptor(enum known_syscall which) {
    switch (which) {
    case KNOWN_CLOCK_NANOSLEEP:
    case KNOWN_CLOCK_NANOSLEEP_TIME64:
    case KNOWN_FUTEX_WAIT:
    case KNOWN_FUTEX_WAITV:
    case KNOWN_NANOSLEEP:
    case KNOWN_PAUSE:
    case KNOWN_RT_SIGSUSPEND:
    case KNOWN_RT_SIGTIMEDWAIT:
    case KNOWN_RT_SIGTIMEDWAIT_TIME64:
    case KNOWN_WAIT4:
    case KNOWN_WAITID:
    case KNOWN_WAITPID:
        return true;
    default:
        return false;
    }
}

/* False if the syscall may wait for something other than descriptors, threads, children, signals and time. */
static bool find_awaited(const struct surroundings *surroundings, const struct syscall *syscall,
                         struct awaited *awaited) {
    const word *arguments = syscall->arguments;
    switch (syscall->known) {
    case KNOWN_FUTEX:
    case KNOWN_FUTEX_TIME64:
        return (arguments[1] & FUTEX_PRIVATE_FLAG) || !is_in_named_file(awaited->tid, arguments[0]);
    case KNOWN_POLL:
    case KNOWN_PPOLL:
    case KNOWN_PPOLL_TIME64:
    case KNOWN_RESTART_SYSCALL: /* Timed waits are repeated instead, so this goes on with a poll. */
        return add_polled(awaited, arguments[0], (u32)arguments[1]);
    case KNOWN_PSELECT6:
    case KNOWN_PSELECT6_TIME64:
    case KNOWN_SELECT:
        return add_selected(awaited, arguments[1], (u32)arguments[0]) &&
               add_selected(awaited, arguments[2], (u32)arguments[0]) &&
               add_selected(awaited, arguments[3], (u32)arguments[0]);
    case KNOWN_EPOLL_PWAIT:
    case KNOWN_EPOLL_PWAIT2:
    case KNOWN_EPOLL_WAIT:
        add_awaited(awaited, (int)arguments[0]);
        return true;
    case KNOWN_ACCEPT:
    case KNOWN_ACCEPT4:
    case KNOWN_READ:
    case KNOWN_READV:
    case KNOWN_RECVFROM:
    case KNOWN_RECVMSG:
    case KNOWN_SENDMSG:
    case KNOWN_SENDTO:
    case KNOWN_WRITE:
    case KNOWN_WRITEV:
        add_awaited(awaited, (int)arguments[0]);
        /* The socket may have a timeout, whose deadline we do not know. */
        return !*has_had_socket_timeout(surroundings->session) ||
               strncmp(target_of(awaited->tid, (int)arguments[0]).text, "socket:", strlen("socket:")) != 0;
    default:
        return needs_no_descriptor(syscall->known);
    }
}

static bool is_pidfd_of_tree(const struct session *session, int tid, int descriptor) {
    static const char label[] = "\nPid:";
    char *text = read_fdinfo(tid, descriptor);
    bool is_ours = text != NULL && strstr(text, label) != NULL &&
                   find_task(&session->tasks, (int)strtol(strstr(text, label) + strlen(label), NULL, DECIMAL)) != NULL;
    free(text);
    return is_ours;
}

static bool is_answered_only_inside(struct surroundings *surroundings, struct awaited *awaited, int number) {
    struct link_target target = target_of(awaited->tid, number);
    if (strcmp(target.text, "anon_inode:[signalfd]") == 0 || strcmp(target.text, "anon_inode:[timerfd]") == 0) {
        return true;
    }
    if (strcmp(target.text, "anon_inode:[eventfd]") == 0) {
        return !is_inherited(surroundings->session, awaited->tid, number);
    }
    if (strcmp(target.text, "anon_inode:[pidfd]") == 0) {
        return is_pidfd_of_tree(surroundings->session, awaited->tid, number);
    }
    if (strcmp(target.text, "anon_inode:[eventpoll]") == 0) {
        return add_epoll_members(awaited, number);
    }
    if (strncmp(target.text, "pipe:[", strlen("pipe:[")) == 0) {
        return !is_inherited(surroundings->session, awaited->tid, number) && is_pipe_inside(surroundings, target);
    }
    unsigned long inode = 0;
    return sscanf(target.text, "socket:[%lu]", &inode) == 1 && is_socket_quiet(surroundings, awaited->tid, inode);
}

static bool find_syscall_of_sleeper(const struct task *task, struct syscall *syscall) {
    if (call_of(task)->awaits_exit) {
        *syscall = call_of(task)->syscall;
        return true;
    }
    enum { FIELDS = 5 };
    word *arguments = syscall->arguments;
    char *text = proc_read(task->tracee.tid, "syscall", NULL);
    bool is_read = text != NULL && sscanf(text, "%ld %lx %lx %lx %lx", &syscall->number, &arguments[0], &arguments[1],
                                          &arguments[2], &arguments[3]) == FIELDS;
    free(text);
    syscall->known = syscall_with_number(syscall->number, task->space->abi);
    return is_read;
}

bool waits_only_for_tree(struct surroundings *surroundings, const struct task *task) {
    struct syscall syscall = {0};
    struct awaited awaited = {.tid = task->tracee.tid};
    bool is_inside = find_syscall_of_sleeper(task, &syscall) && find_awaited(surroundings, &syscall, &awaited);
    for (size_t i = 0; is_inside && i < awaited.count; i++) {
        is_inside = is_answered_only_inside(surroundings, &awaited, awaited.numbers[i]);
    }
    free(awaited.numbers);
    return is_inside;
}
