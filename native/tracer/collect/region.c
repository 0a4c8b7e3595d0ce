#include "tracer/collect/region.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/memory.h"
#include "tracer/base/clock.h"
#include "tracer/target/proc.h"

enum { LARGEST_PAGE = 1 << 16 };

/* A compact arena is for a warp, or for plain counting in a process that leaves at least half of its slots free. */
static u32 mode_for(const struct context *context, size_t threads) {
    u32 mode = context->settings.mode;
    if (!(mode & (MODE_LOG | MODES_THAT_UNWIND | MODES_BY_OWNER)) && threads <= COMPACT_SLOT_ROOM / 2) {
        return mode | MODE_COMPACT;
    }
    return mode;
}

static size_t size_needed(u32 mode) {
    if (mode & MODES_THAT_UNWIND) {
        return sizeof(struct arena);
    }
    if (mode & MODE_LOG) {
        return offsetof(struct arena, node_table);
    }
    if (mode & MODE_COMPACT) {
        return offsetof(struct arena, counters[COMPACT_SLOT_ROOM]);
    }
    return offsetof(struct arena, ring);
}

static size_t region_size(u32 mode) {
    return (size_needed(mode) + LARGEST_PAGE - 1) / LARGEST_PAGE * LARGEST_PAGE;
}

/* A private page comes before it, for the link of its lifeline. NULL on failure. */
static struct arena *map_arena(size_t size, int flags, int file) {
    u8 *start = mmap(NULL, LARGEST_PAGE + size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
        return NULL;
    }
    if (mprotect(start, LARGEST_PAGE, PROT_READ | PROT_WRITE) != 0 ||
        mmap(start + LARGEST_PAGE, size, PROT_READ | PROT_WRITE, flags | MAP_FIXED, file, 0) == MAP_FAILED) {
        munmap(start, LARGEST_PAGE + size);
        return NULL;
    }
    return (struct arena *)(start + LARGEST_PAGE);
}

static struct region *map_region(u32 mode, int flags, int file) {
    size_t size = region_size(mode);
    struct arena *arena = map_arena(size, flags, file);
    if (arena == NULL) {
        return NULL;
    }
    arena->magic = MAGIC;
    arena->lifeline = TRACER_HAS_GONE;

    struct region *region = allocate(sizeof *region);
    region->arena = arena;
    region->size = size;
    region->mode = mode;
    region->holders = 1;
    region->serial = (u32)now();
    arena->serial = region->serial;
    region->slots_used = 1;
    region->slot_room = SLOT_ROOM;
    if (mode & MODE_COMPACT) {
        region->slot_room = COMPACT_SLOT_ROOM;
    }
    return region;
}

static bool is_new_memfd_of_ours(const char *path) {
    char target[PROC_PATH_ROOM] = "";
    struct stat status;
    return readlink(path, target, sizeof target - 1) > 0 && strcmp(target, "/memfd:" MEMFD_NAME " (deleted)") == 0 &&
           stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0;
}

/* /proc may not show the process that we mean, and that descriptor may have become another file. So it is first held
 * without being opened, and looked at. */
static int open_memfd_of(int tid, int remote_memfd) {
    char path[PROC_PATH_ROOM];
    snprintf(path, sizeof path, "fd/%d", remote_memfd);
    int held = proc_open(tid, path, O_PATH);
    if (held < 0) {
        return -1;
    }
    snprintf(path, sizeof path, "/proc/self/fd/%d", held);
    int memfd = -1;
    int error = EBADF;
    if (is_new_memfd_of_ours(path)) {
        memfd = open(path, O_RDWR | O_CLOEXEC);
        error = errno;
    }
    close(held);
    errno = error;
    return memfd;
}

struct region *open_shared_region(const struct context *context, int tid, int remote_memfd, size_t threads,
                                  size_t private_size) {
    u32 mode = mode_for(context, threads);
    int memfd = open_memfd_of(tid, remote_memfd);
    if (memfd < 0) {
        return NULL;
    }
    struct region *region = NULL;
    /* Sealed, so that the program cannot shrink it under us. */
    if (ftruncate(memfd, (off_t)(region_size(mode) + private_size)) == 0 &&
        fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
        region = map_region(mode, MAP_SHARED, memfd);
    }
    int error = errno;
    close(memfd);
    if (region == NULL) {
        errno = error;
        return NULL;
    }
    return region;
}

struct region *open_private_region(const struct context *context) {
    return map_region(mode_for(context, 0), MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

void hold_region(struct region *region) {
    __atomic_add_fetch(&region->holders, 1, __ATOMIC_ACQ_REL);
}

void release_region(struct region *region) {
    if (__atomic_sub_fetch(&region->holders, 1, __ATOMIC_ACQ_REL) > 0) {
        return;
    }
    /* Give the pages back, but for the first, by which a later attach finds the hook. */
    if (region->outlives_trace) {
        madvise((char *)region->arena + LARGEST_PAGE, region->size - LARGEST_PAGE, MADV_REMOVE);
    }
    munmap((u8 *)region->arena - LARGEST_PAGE, LARGEST_PAGE + region->size);
    free(region->told_stacks);
    free(region->slot_marks.list);
    free(region->entry_marks.list);
    free(region);
}

void reset_live_settings(struct region *region) {
    region->live.is_patient = false;
    region->live.awaits_walks = false;
    region->live.counter_is_safe = false;
    publish_live_settings(&region->arena->live, region->live);
}

u32 assign_counter_slot(struct region *region, u32 space, int pid, int tid) {
    const bool *unused = memchr(&region->is_taken[1], false, region->slot_room - 1);
    if (unused == NULL) {
        return 0;
    }
    u32 slot = unused - region->is_taken;
    region->is_taken[slot] = true;
    region->arena->slots[slot] = (struct slot){.space = (u16)space, .pid = pid, .tid = tid};
    if (region->mode & MODES_THAT_UNWIND) {
        region->arena->walk_slots[slot] = (struct walk_slot){0};
    }
    if (slot >= region->slots_used) {
        region->slots_used = slot + 1;
        region->arena->slots_used = region->slots_used;
    }
    return slot;
}

void free_counter_slot(struct region *region, u32 slot) {
    region->arena->slots[slot] = (struct slot){0};
    region->is_taken[slot] = false;
}

bool is_intact(const struct region *region) {
    return region->arena->magic == MAGIC;
}
