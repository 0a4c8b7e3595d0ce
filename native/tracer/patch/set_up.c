#include "tracer/patch/set_up.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "tracer/patch/hook_stacks.h"
#include "tracer/target/remote.h"

_Static_assert((int)INJECTION_ROOM <= (int)KEPT_FOR_INJECTION, "or an injection would run over the thunks");

static bool unmap(struct injection *injection, word address, size_t size) {
    return inject(injection, KNOWN_MUNMAP, (word[SYSCALL_ARGUMENTS]){address, size}) == 0;
}

/* Its address, or -errno. */
static long map_code(struct injection *injection, const struct plan *plan) {
    word flags = MAP_PRIVATE | MAP_ANONYMOUS;
    long mapped = inject(injection, KNOWN_MMAP,
                         (word[SYSCALL_ARGUMENTS]){0, CODE_MAPPING_SIZE, PROT_READ | PROT_EXEC, flags, -1});
    if (mapped < 0) {
        return mapped;
    }
    word code = mapped;
    u8 *relocated = relocate_code(plan, code);
    bool is_written = poke(injection->tracee->tid, code, relocated, plan->header.code_size);
    free(relocated);
    if (!is_written) {
        unmap(injection, code, CODE_MAPPING_SIZE);
        return -EIO;
    }
    return mapped;
}

/* The stacks hold return addresses, so they are private: a fork that has dropped its privileges shares the arena. They
 * come from the memfd all the same, since that keeps huge pages out of them, and tells them from the program's memory.
 */
static long map_arena_and_stacks(struct injection *injection, int memfd, size_t arena_size, size_t stacks_size) {
    const word access = PROT_READ | PROT_WRITE;
    long arena = inject(injection, KNOWN_MMAP,
                        (word[SYSCALL_ARGUMENTS]){0, arena_size + stacks_size, access, MAP_SHARED, memfd});
    if (arena < 0) {
        return arena;
    }
    const word private = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
    word offset = arena_size / mmap_offset_unit(injection->saved_registers.abi);
    long stacks = inject(injection, KNOWN_MMAP,
                         (word[SYSCALL_ARGUMENTS]){arena + arena_size, stacks_size, access, private, memfd, offset});
    if (stacks < 0) {
        unmap(injection, arena, arena_size + stacks_size);
        return stacks;
    }
    return arena;
}

static struct set_up share_memfd(const struct context *context, struct injection *injection, int memfd, word code,
                                 size_t threads) {
    int tid = injection->tracee->tid;
    size_t stacks_size = size_of_stacks(context, tid, threads);
    size_t copies_size = size_of_copies(context, tid);
    struct region *region = open_shared_region(context, tid, memfd, threads, copies_size + stacks_size);
    if (region == NULL) {
        return (struct set_up){.error = errno};
    }
    /* Before the process has it, so that a later attach can find both whenever this tracer is killed. */
    region->arena->code = code;
    long arena = map_arena_and_stacks(injection, memfd, region->size, copies_size + stacks_size);
    if (arena < 0) {
        release_region(region);
        return (struct set_up){.error = (int)-arena};
    }
    region->remote_arena = arena;
    region->remote_copies = arena + region->size;
    region->copies_size = copies_size;
    struct hook_stacks stacks = lay_out_stacks(arena + region->size + copies_size, stacks_size);
    return (struct set_up){.code = code, .arena = arena, .stacks = stacks, .region = region};
}

static struct set_up map_arena(const struct context *context, struct injection *injection, word code, size_t threads) {
    word name = code + offsetof(struct config, memfd_name);
    long memfd =
        inject(injection, KNOWN_MEMFD_CREATE, (word[SYSCALL_ARGUMENTS]){name, MFD_CLOEXEC | MFD_ALLOW_SEALING});
    if (memfd < 0) {
        return (struct set_up){.error = (int)-memfd};
    }
    struct set_up result = share_memfd(context, injection, (int)memfd, code, threads);
    inject(injection, KNOWN_CLOSE, (word[SYSCALL_ARGUMENTS]){memfd});
    return result;
}

struct set_up map_hook(const struct context *context, struct injection *injection, const struct plan *plan,
                       size_t threads) {
    long code = map_code(injection, plan);
    if (code < 0) {
        return (struct set_up){.error = (int)-code, .is_code_forbidden = code == -EACCES};
    }
    struct set_up result = map_arena(context, injection, code, threads);
    if (result.error != 0) {
        unmap(injection, code, CODE_MAPPING_SIZE);
    }
    return result;
}

/* The large one goes first, in case we are killed between the two. */
bool unmap_hook(struct injection *injection, const struct leftover *leftover) {
    return unmap(injection, leftover->arena, leftover->memfd_size) &&
           unmap(injection, leftover->code, CODE_MAPPING_SIZE);
}
