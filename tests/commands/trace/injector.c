/* injector PID [STEP SIGNAL TARGET]...
 *
 * Make the set-up's syscalls in a process with the tracer's own code, and before ptrace request number STEP send SIGNAL
 * to TARGET, where 0 is the injector itself. Prints the number of requests, and the first error or 0.
 * With OLD_KERNEL set, the kernel seems not to say where a thread's rseq area is. Link with --wrap=ptrace. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tracer/target/inject.h"
#include "tracer/target/maps.h"

enum { GET_RSEQ_CONFIGURATION = 0x420f, WORDS_A_SIGNAL = 3, SIZE = 65536 };

static char **signals_to_send;
static int steps;

long __real_ptrace(int request, int tid, word address, word data);

long __wrap_ptrace(int request, ...) {
    va_list list;
    va_start(list, request);
    int tid = va_arg(list, int);
    word address = va_arg(list, word);
    word data = va_arg(list, word);
    va_end(list);
    for (char **words = signals_to_send; words != NULL && *words != NULL; words += WORDS_A_SIGNAL) {
        if (atoi(words[0]) != steps) {
            continue;
        }
        int target = atoi(words[2]);
        if (target == 0) {
            target = getpid();
        }
        kill(target, atoi(words[1]));
    }
    steps += signals_to_send != NULL;
    if (request == GET_RSEQ_CONFIGURATION && getenv("OLD_KERNEL") != NULL) {
        errno = EIO;
        return -1;
    }
    return __real_ptrace(request, tid, address, data);
}

static word end_of_vdso(int pid) {
    struct maps maps = read_maps(pid);
    word end = 0;
    for (size_t i = 0; i < maps.count; i++) {
        if (strcmp(maps.list[i].name, "[vdso]") == 0) {
            end = maps.list[i].end;
        }
    }
    free_maps(&maps);
    return end;
}

/* 0, or the first error. */
static long make_syscalls(struct injection *injection) {
    long name =
        inject(injection, KNOWN_MMAP, (word[SYSCALL_ARGUMENTS]){0, SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1});
    if (name < 0) {
        return -name;
    }
    long memfd = inject(injection, KNOWN_MEMFD_CREATE, (word[SYSCALL_ARGUMENTS]){name, MFD_CLOEXEC});
    if (memfd < 0) {
        return -memfd;
    }
    inject(injection, KNOWN_MUNMAP, (word[SYSCALL_ARGUMENTS]){name, SIZE});
    return -inject(injection, KNOWN_CLOSE, (word[SYSCALL_ARGUMENTS]){memfd});
}

int main(int count, char **arguments) {
    if (count % WORDS_A_SIGNAL != 2) {
        return 2;
    }
    int pid = atoi(arguments[1]);
    word vdso_end = end_of_vdso(pid);
    struct tracee tracee = {.tid = pid, .pid = pid};
    if (ptrace(PTRACE_SEIZE, pid, 0L, (long)(PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXIT)) != 0 ||
        ptrace(PTRACE_INTERRUPT, pid, 0L, 0L) != 0 || waitpid(pid, &tracee.status, __WALL) != pid) {
        perror("injector");
        return 1;
    }
    signals_to_send = arguments + 2;
    struct injection injection;
    long error = ESRCH;
    if (begin_injection(&injection, &tracee, vdso_end)) {
        error = make_syscalls(&injection);
        end_injection(&injection);
    }
    ptrace(PTRACE_DETACH, pid, 0L, 0L);
    printf("%d %ld\n", steps, error);
    return 0;
}
