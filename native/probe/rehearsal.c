/* Makes the syscalls that the tracer causes in a process, under the seccomp filters that both have inherited.
 * A filter sees the arguments too, so they must be those of tracer/patch/set_up.c and tracer/target/stub.h.
 *
 * A filter can answer in the kernel's place, even with 0. So where the kernel's answer is known, any other answer is
 * reported as EPERM. */
#include "probe.h"
#include "protocol/arena.h"

enum { EPERM = 1, EINTR = 4, EBADF = 9 };
enum { PROT_READ = 1, PROT_WRITE = 2, PROT_EXEC = 4 };
enum { MAP_SHARED = 1, MAP_PRIVATE = 2, MAP_FIXED = 0x10, MAP_ANONYMOUS = 0x20, MAP_NORESERVE = 0x4000 };
enum { MFD_CLOEXEC = 1, MFD_ALLOW_SEALING = 2, SIG_SETMASK = 2, NO_FILE = -1 };

/* The size of the largest arena, rounded up to the largest page size. */
enum { LARGEST_PAGE = 1 << 16, ARENA_SIZE = (sizeof(struct arena) + LARGEST_PAGE - 1) / LARGEST_PAGE * LARGEST_PAGE };

static long rehearse_code(void) {
    long code = SYS(mmap, 0, CODE_MAPPING_SIZE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, NO_FILE, 0);
    if (failed(code)) {
        return code;
    }
    return SYS(munmap, code, CODE_MAPPING_SIZE);
}

static long rehearse_arena(void) {
    long memfd = SYS(memfd_create, (long)MEMFD_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memfd < 0) {
        return memfd;
    }
    long arena = SYS(mmap, 0, ARENA_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    if (failed(arena)) {
        return arena;
    }
    const long access = PROT_READ | PROT_WRITE;
    long private =
        SYS(mmap, arena, ARENA_SIZE, access, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, memfd, ARENA_SIZE / MMAP_UNIT);
    if (private != arena) {
        return -EPERM;
    }
    long error = SYS(close, memfd);
    if (error) {
        return error;
    }
    return SYS(munmap, arena, ARENA_SIZE);
}

/* The tracer's stub calls close(-1) when it needs a syscall that does nothing. It also restores the signal mask by
 * itself if the tracer is killed. */
static long rehearse_stub(void) {
    const u64 mask = 0;
    if (SYS(close, NO_FILE) != -EBADF) {
        return -EPERM;
    }
    return SYS(rt_sigprocmask, SIG_SETMASK, (long)&mask, 0, sizeof mask);
}

long try_hook(void) {
    long error = rehearse_code();
    if (error) {
        return error;
    }
    error = rehearse_arena();
    if (error) {
        return error;
    }
    return rehearse_stub();
}

/* If an attach interrupts a timed sleep, the kernel resumes the sleep with restart_syscall. The probe has no such sleep
 * to resume, so here that syscall fails with EINTR. */
long try_attach(void) {
    long error = try_hook();
    if (error) {
        return error;
    }
    if (SYS(restart_syscall, 0) != -EINTR) {
        return -EPERM;
    }
    return 0;
}
