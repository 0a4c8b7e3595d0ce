#include "tracer/patch/set_up.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "tracer/target/remote.h"

/* A thread may still be in an earlier hook, so its code serves again only if it is the same, and its arena can be
 * replaced in place. */
static const struct leftover *find_reusable(const struct context *context, int tid, const struct survey *survey,
                                            const struct plan *plan) {
    const struct config *wanted = (const struct config *)plan->code;
    for (u32 i = 0; i < survey->leftover_count; i++) {
        const struct leftover *leftover = &survey->leftovers[i];
        struct config found;
        if (leftover->arena_size >= region_size(context) && peek(tid, leftover->code, &found, sizeof found) &&
            found.layout.identity == wanted->layout.identity) {
            return leftover;
        }
    }
    return NULL;
}

static void unmap_code(struct injection *injection, word code) {
    inject(injection, KNOWN_MUNMAP, (word[SYSCALL_ARGUMENTS]){code, CODE_MAPPING_SIZE});
}

/* Its address, or -errno. */
static long map_code(struct injection *injection, const struct survey *survey, const struct plan *plan) {
    word code = find_room_for_code(survey, injection->saved_registers.abi);
    if (code == 0) {
        return -ENOMEM;
    }
    word flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    long mapped = inject(injection, KNOWN_MMAP,
                         (word[SYSCALL_ARGUMENTS]){code, CODE_MAPPING_SIZE, PROT_READ | PROT_EXEC, flags, -1});
    if (mapped < 0) {
        return mapped;
    }
    if ((word)mapped != code) {
        return -EEXIST;
    }
    u8 *relocated = relocate_code(plan, survey->vdso, code);
    bool is_written = poke(injection->tracee->tid, code, relocated, plan->header.code_size);
    free(relocated);
    if (!is_written) {
        unmap_code(injection, code);
        return -EIO;
    }
    return mapped;
}

/* At `old_arena`, unless that is 0. */
static struct set_up share_memfd(const struct context *context, struct injection *injection, int memfd,
                                 word old_arena) {
    struct region *region = open_shared_region(context, injection->tracee->tid, memfd);
    if (region == NULL) {
        return (struct set_up){.error = errno};
    }
    word flags = MAP_SHARED;
    if (old_arena != 0) {
        flags |= MAP_FIXED;
    }
    long mapped = inject(injection, KNOWN_MMAP,
                         (word[SYSCALL_ARGUMENTS]){old_arena, region->size, PROT_READ | PROT_WRITE, flags, memfd});
    if (mapped < 0) {
        release_region(region);
        return (struct set_up){.error = (int)-mapped};
    }
    return (struct set_up){.arena = mapped, .region = region};
}

static struct set_up map_arena(const struct context *context, struct injection *injection, word code, word old_arena) {
    word name = code + offsetof(struct config, memfd_name);
    long memfd =
        inject(injection, KNOWN_MEMFD_CREATE, (word[SYSCALL_ARGUMENTS]){name, MFD_CLOEXEC | MFD_ALLOW_SEALING});
    if (memfd < 0) {
        return (struct set_up){.error = (int)-memfd};
    }
    struct set_up result = share_memfd(context, injection, (int)memfd, old_arena);
    inject(injection, KNOWN_CLOSE, (word[SYSCALL_ARGUMENTS]){memfd});
    if (result.region != NULL) {
        result.code = code;
        result.region->arena->code = code;
    }
    return result;
}

static struct set_up map_both(const struct context *context, struct injection *injection, const struct survey *survey,
                              const struct plan *plan) {
    const struct leftover *reusable = find_reusable(context, injection->tracee->tid, survey, plan);
    if (reusable != NULL) {
        return map_arena(context, injection, reusable->code, reusable->arena);
    }
    long code = map_code(injection, survey, plan);
    if (code < 0) {
        return (struct set_up){.error = (int)-code};
    }
    struct set_up result = map_arena(context, injection, code, 0);
    if (result.error != 0) {
        unmap_code(injection, code);
    }
    return result;
}

struct set_up map_hook(const struct context *context, struct tracee *tracee, const struct survey *survey,
                       const struct plan *plan) {
    struct injection injection;
    if (!begin_injection(&injection, tracee, survey->vdso + plan->header.syscall_offset)) {
        return (struct set_up){.error = ESRCH};
    }
    struct set_up result = map_both(context, &injection, survey, plan);
    end_injection(&injection);
    return result;
}
