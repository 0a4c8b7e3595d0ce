/* The memory shared with the hook: its slots, and the counts in them. */
#include "tracer.h"

#include <sys/syscall.h>

/* A process that is attached to again gets the new arena in the old one's place, so there all have one size. */
size_t region_size(void) {
    if (options.mode & MODE_COMPACT) return (offsetof(struct arena, counters[FEW_SLOTS]) + 0xffff) & ~0xfffful;
    size_t size = options.mode & MODE_LOG ? offsetof(struct arena, rule_index) : offsetof(struct arena, voided);
    if (options.pid || options.mode & (MODE_CALLER | MODE_STACK)) size = sizeof(struct arena);
    return (size + 0xffff) & ~0xfffful;
}

static i64 monotonic_offset(int tid) {
    long long seconds = 0, nanoseconds = 0;
    char *text = proc_text(tid, "timens_offsets", NULL);
    if (text) sscanf(text, "%*s %lld %lld", &seconds, &nanoseconds);
    free(text);
    return seconds * (i64)SECOND + nanoseconds;
}

/* Map the task's memfd `remote`, or with -1, memory of our own. NULL and errno on failure. */
struct region *open_region(int tid, int remote) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", tid, remote);
    int fd = remote < 0 ? -1 : open(path, O_RDWR | O_CLOEXEC);
    size_t size = region_size();
    /* Sealed, so that the program cannot shrink it under us. */
    bool ready =
        remote < 0 || (fd >= 0 && !ftruncate(fd, size) && !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL));
    struct arena *arena =
        ready ? mmap(0, size, PROT_READ | PROT_WRITE, remote < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0)
              : MAP_FAILED;
    int error = errno;
    if (fd >= 0) close(fd);
    if (arena == MAP_FAILED) return errno = error, NULL;
    struct region *region = allocate(sizeof *region);
    *region = (struct region){.arena = arena, .size = size, .slots_used = 1, .pid = tid};
    arena->magic = MAGIC;
    arena->patient = !options.pid;
    arena->counter_safe = options.all && !options.pid && !options.duration_ms && !counter_forbidden;
    if (remote >= 0 && options.mode & (MODE_CALLER | MODE_STACK)) serve_region(region, true);
    if (options.mode & MODE_LOG) {
        region->clock_offset = remote < 0 ? 0 : monotonic_offset(tid) - monotonic_offset(getpid());
        drain_region(region);
    }
    return region;
}

u32 slot_count(void) { return options.mode & MODE_COMPACT ? FEW_SLOTS : SLOTS; }

/* 0 if all are taken. */
u32 take_slot(struct region *region, u32 space, int pid, int tid) {
    const bool *unused = memchr(region->taken + 1, false, slot_count() - 1);
    if (!unused) return 0;
    u32 slot = unused - region->taken;
    region->taken[slot] = true;
    region->arena->who[slot] = (struct who){.space = space, .pid = pid, .tid = tid};
    if (slot >= region->slots_used) region->arena->slots_used = region->slots_used = slot + 1;
    return slot;
}

static bool harvest_counters(struct arena *arena, u32 slot, int pid, int tid) {
    bool any = false;
    for (u32 function = 0; function < FUNCTIONS; function++)
        for (u32 clock = 0; clock <= (takes_clock(function) ? CLOCKS : 0); clock++) {
            struct counter *counter = &arena->counters[slot][counter_of(function, clock)], taken = *counter;
            if (!taken.calls && !taken.fell) continue;
            i64 id = takes_clock(function) && clock < CLOCKS ? clock : NO_CLOCK;
            tally((struct key){.clock = id, .function = function, .pid = pid, .tid = tid}, taken.calls, taken.fell);
            *counter = (struct counter){0};
            any = true;
        }
    return any;
}

void harvest_slot(struct space *space, u32 slot, int pid, int tid) {
    struct arena *arena = space->region->arena;
    char name[2 * sizeof space->name + 1];
    if (arena->magic != MAGIC || arena->who[slot].tid != (u32)tid || arena->who[slot].pid != (u32)pid) {
        report_problem(space, "scribbled", 0);
        memset(arena->counters[slot], 0, sizeof arena->counters[slot]);
    }
    bool any = harvest_counters(arena, slot, pid, tid) || arena->entries_used || options.all || options.no_vdso;
    if (any && options.mode & (MODE_BY_THREAD | MODE_BY_PROCESS))
        tell("named %d %d %s", pid, tid, hex_of(space->name, sizeof space->name, name));
    arena->who[slot] = (struct who){0};
    space->region->taken[slot] = false;
}

static u32 entries_in(struct arena *arena) {
    u32 used = LOAD(arena->entries_used), size = table_of(arena, options.mode).size;
    return arena->magic != MAGIC ? 0 : used < size ? used : size - 1;
}

void free_region(struct region *region) {
    /* Give the pages back, but for the header, by which a later attach finds the hook. */
    if (options.pid) madvise((char *)region->arena + 0x10000, region->size - 0x10000, MADV_REMOVE);
    munmap(region->arena, region->size);
    free(region);
}

void release_region(struct region *region) {
    if (--region->users) return;
    struct arena *arena = region->arena;
    if (options.mode & (MODE_CALLER | MODE_STACK)) serve_region(region, false);
    if (arena->magic == MAGIC) harvest_counters(arena, 0, 0, 0);
    for (u32 i = entries_in(arena); i; i--) {
        struct entry e = table_of(arena, options.mode).entries[i];
        if (e.function >= FUNCTIONS || !(e.counter.calls || e.counter.fell)) continue;
        struct key key = {.clock = takes_clock(e.function) ? (i32)e.clock : NO_CLOCK, .function = e.function};
        *(options.mode & MODE_BY_THREAD ? &key.tid : &key.pid) = e.owner;
        key.stack = e.stack ? report_stack(arena, e.stack) : 0;
        tally(key, e.counter.calls, e.counter.fell);
    }
    arena->patient = arena->counter_safe = 0;
    if (region->reader) close_reader(region->reader);
    else free_region(region);
}

u64 calls_so_far(void) {
    u64 calls = tallied();
    for (int pass = 0; pass < 2; pass++) /* `users` is negated to visit each region once */
        EACH_TASK(task) {
            struct region *region = task->space ? task->space->region : NULL;
            if (!region || (region->users < 0) != pass) continue;
            region->users = -region->users;
            for (u32 i = 0; !pass && i < region->slots_used * COUNTERS; i++)
                calls += region->arena->counters[i / COUNTERS][i % COUNTERS].calls;
            for (u32 i = pass ? 0 : entries_in(region->arena); i; i--)
                calls += table_of(region->arena, options.mode).entries[i].counter.calls;
        }
    return calls;
}
