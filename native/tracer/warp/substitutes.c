#include "tracer/warp/substitutes.h"

#include <errno.h>
#include <sys/prctl.h>
#include <unistd.h>

struct substitutes {
    bool works[KNOWN_SYSCALL_COUNT];
    bool has_inherited_filter;
};

static struct substitutes *substitutes_of(const struct session *session) {
    static const struct state_key key = {.size = sizeof(struct substitutes)};
    return state_of_feature(session->states, &key);
}

/* Its first argument is one that the kernel refuses, and that no filter has a reason to look at. */
static bool reaches_kernel(enum known_syscall which) {
    long result = syscall(number_of_syscall(which, ABI_NATIVE), -1, 1, 1, 0, 0, 0);
    return result < 0 && (errno == EBADF || errno == EFAULT || errno == EINVAL);
}

/* A filter that we have inherited may kill for it. */
static bool reaches_kernel_in_child(enum known_syscall which) {
    int child = fork();
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        _exit(!reaches_kernel(which));
    }
    int status = 0;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

void try_substitutes(struct session *session) {
    static const enum known_syscall candidates[] = {KNOWN_EPOLL_PWAIT2, KNOWN_PPOLL, KNOWN_RT_SIGTIMEDWAIT,
                                                    KNOWN_SETITIMER};
    struct substitutes *substitutes = substitutes_of(session);
    substitutes->has_inherited_filter = prctl(PR_GET_SECCOMP) > 0;
    for (size_t i = 0; i < LENGTH_OF(candidates); i++) {
        if (substitutes->has_inherited_filter) {
            substitutes->works[candidates[i]] = reaches_kernel_in_child(candidates[i]);
        } else {
            substitutes->works[candidates[i]] = reaches_kernel(candidates[i]);
        }
    }
}

void distrust_substitutes(struct session *session) {
    *substitutes_of(session) = (struct substitutes){0};
}

bool may_substitute(const struct session *session, enum abi abi, enum known_syscall substitute) {
    const struct substitutes *substitutes = substitutes_of(session);
    bool was_tried = abi == ABI_NATIVE || !substitutes->has_inherited_filter;
    return was_tried && substitutes->works[substitute];
}
