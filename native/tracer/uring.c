/* The operations behind io_uring_enter. We map the program's submission ring too, and read it. */
#include "tracer.h"

#include <dirent.h>
#include <sys/syscall.h>

enum { SETUP_POLLED = 1 << 1, SETUP_WIDE = 1 << 10, SETUP_NO_ARRAY = 1 << 16, ENTER_REGISTERED = 1 << 4 };
enum { REGISTER_RING = 20, NR_PIDFD_OPEN = 434, NR_PIDFD_GETFD = 438, UNKNOWN = 1023, MAX_ENTRIES = 32768 };

struct parameters {
    u32 entries, unused, flags, more[7], head, tail, others[4], array;
};

struct ring {
    struct ring *next;
    int pid, fd, registered_by, registered_as;
    struct parameters p;
    u8 *queue, *entries;
    u32 counted; /* a polled ring's head when we last looked */
};
static struct ring *rings;

static size_t queue_size(const struct ring *ring) {
    return ring->p.flags & SETUP_NO_ARRAY ? 4096 : ring->p.array + 4ul * ring->p.entries;
}
static size_t entry_size(const struct ring *ring) { return ring->p.flags & SETUP_WIDE ? 128 : 64; }
static u32 head_of(const struct ring *ring) { return LOAD(*(u32 *)(ring->queue + ring->p.head)); }

static void log_operation(struct task *task, int pid, int opcode, u64 time, u8 flags) {
    const struct name *name = name_of(NAMES_URING, opcode) ?: name_of(NAMES_URING, UNKNOWN);
    struct record record = {.pid = pid, .tid = flags & UNTIMED ? 0 : task->tid, .time = time, .kind = KIND_URING};
    record.function = opcode, record.flags = flags | NO_RESULT;
    if (name && name->wanted) log_event(task, &record);
}

static void add_ring(struct task *task, int fd, const struct parameters *p) {
    struct ring *ring = allocate(sizeof *ring);
    *ring = (struct ring){.next = rings, .pid = task->pid, .fd = fd, .p = *p};
    int process = syscall(NR_PIDFD_OPEN, task->pid, 0), ours = syscall(NR_PIDFD_GETFD, process, fd, 0);
    bool sound = p->entries && p->entries <= MAX_ENTRIES && p->head < 4092 && p->tail < 4092 && p->array < 1 << 24;
    ring->queue = sound ? mmap(0, queue_size(ring), PROT_READ, MAP_SHARED, ours, 0) : MAP_FAILED;
    bool needs_entries = ring->queue != MAP_FAILED && !(p->flags & SETUP_POLLED);
    ring->entries =
        needs_entries ? mmap(0, p->entries * entry_size(ring), PROT_READ, MAP_SHARED, ours, 0x10000000) : MAP_FAILED;
    close(ours), close(process);
    if (ring->queue != MAP_FAILED) ring->counted = head_of(ring);
    else if (p->flags & SETUP_POLLED) report_problem(task->space, "polled-ring", 0);
    rings = ring;
}

static void count_polled(struct ring *ring) {
    struct task *task = find_task(ring->pid);
    if (!(ring->p.flags & SETUP_POLLED) || ring->queue == MAP_FAILED || !task) return;
    u32 head = head_of(ring);
    if (head - ring->counted > 1u << 28) ring->counted = head; /* overwritten by the program */
    for (u64 time = now(); ring->counted != head; ring->counted++)
        log_operation(task, ring->pid, UNKNOWN, time, UNTIMED);
}

void poll_rings(void) {
    for (struct ring *ring = rings; ring; ring = ring->next) count_polled(ring);
}

/* Our mapping would keep a ring alive. With `fd` -1, all of the process's go. */
void drop_rings(int pid, int fd) {
    for (struct ring **link = &rings, *ring; (ring = *link);) {
        if (ring->pid != pid || (fd >= 0 && ring->fd != fd)) {
            link = &ring->next;
            continue;
        }
        count_polled(ring);
        if (ring->queue != MAP_FAILED) munmap(ring->queue, queue_size(ring));
        if (ring->entries != MAP_FAILED) munmap(ring->entries, ring->p.entries * entry_size(ring));
        *link = ring->next;
        free(ring);
    }
}

static char *describe(int tid, int fd) {
    char name[32];
    snprintf(name, sizeof name, "fdinfo/%d", fd);
    return proc_text(tid, name, NULL);
}

static bool is_polled(const char *description) {
    const char *line = description ? strstr(description, "\nSqThread:\t") : NULL;
    return line && line[11] != '-';
}

/* On an attach. Of a polled ring we need only the head, which comes first. */
void find_rings(struct task *task) {
    char path[64], target[32];
    snprintf(path, sizeof path, "/proc/%d/fd", task->tid);
    DIR *folder = opendir(path);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        ssize_t size = readlinkat(dirfd(folder), entry->d_name, target, sizeof target);
        char *description = size == 21 && !memcmp(target, "anon_inode:[io_uring]", 21)
                                ? describe(task->tid, atoi(entry->d_name))
                                : NULL;
        if (is_polled(description))
            add_ring(task, atoi(entry->d_name),
                     &(struct parameters){.entries = 1, .flags = SETUP_POLLED | SETUP_NO_ARRAY});
        free(description);
    }
    if (folder) closedir(folder);
}

static struct ring *ring_of(const struct task *task, int fd, bool registered) {
    struct ring *ring = rings;
    while (ring && !(registered ? ring->registered_by == task->tid && ring->registered_as == fd
                                : ring->pid == task->pid && ring->fd == fd))
        ring = ring->next;
    return ring;
}

/* For a ring whose set-up we did not see, the kernel lists what is waiting. */
static void read_description(struct task *task, u32 wanted) {
    char *description = describe(task->tid, task->call.arguments[0]),
         *at = description ? strstr(description, "\nSQEs:") : NULL;
    task->call.polled = is_polled(description);
    while (at && task->call.opcode_count < wanted && (at = strstr(at, "opcode:"))) {
        size_t size = strcspn(at += 7, ",");
        int opcode = *at <= '9' ? atoi(at) : UNKNOWN;
        for (int i = 0; i < 256 && opcode == UNKNOWN; i++) {
            const struct name *name = name_of(NAMES_URING, i);
            if (name && name->size == size && !strncasecmp(name->text, at, size)) opcode = i;
        }
        task->call.opcodes[task->call.opcode_count++] = opcode;
    }
    free(description);
}

/* The entries must be read now: once the kernel has taken them, the program may reuse them. */
void before_submission(struct task *task) {
    const u64 *arguments = task->call.arguments;
    u32 wanted = (u32)arguments[1] < MAX_ENTRIES ? (u32)arguments[1] : MAX_ENTRIES;
    struct ring *ring = ring_of(task, arguments[0], arguments[3] & ENTER_REGISTERED);
    task->call.opcode_count = 0;
    task->call.polled = ring && ring->p.flags & SETUP_POLLED;
    if (!wanted || task->call.polled) return;
    task->call.opcodes = task->call.opcodes ?: allocate(MAX_ENTRIES * sizeof *task->call.opcodes);
    if (!ring || ring->entries == MAP_FAILED) {
        if (!(arguments[3] & ENTER_REGISTERED)) read_description(task, wanted);
        return;
    }
    u32 head = task->call.head = head_of(ring), tail = LOAD(*(u32 *)(ring->queue + ring->p.tail));
    for (; head != tail && task->call.opcode_count < wanted; head++) {
        u32 index = head & (ring->p.entries - 1);
        if (!(ring->p.flags & SETUP_NO_ARRAY)) index = ((u32 *)(ring->queue + ring->p.array))[index];
        task->call.opcodes[task->call.opcode_count++] =
            index < ring->p.entries ? ring->entries[index * entry_size(ring)] : UNKNOWN;
    }
}

void after_uring_call(struct task *task, i64 result) {
    const u64 *arguments = task->call.arguments;
    struct ring *ring =
        ring_of(task, arguments[0], task->call.number == NR_URING_ENTER && arguments[3] & ENTER_REGISTERED);
    struct parameters p;
    u32 update[4];
    if (task->call.number == NR_URING_SETUP && result >= 0 && peek(task->tid, arguments[1], &p, sizeof p)) {
        drop_rings(task->pid, result);
        add_ring(task, result, &p);
    } else if (task->call.number == NR_URING_REGISTER && result > 0 && (u32)arguments[1] == REGISTER_RING) {
        if (peek(task->tid, arguments[2], update, sizeof update) && (ring = ring_of(task, update[2], false)))
            ring->registered_by = task->tid, ring->registered_as = update[0];
    } else if (task->call.number == NR_URING_ENTER && !task->call.polled && (u32)arguments[1]) {
        /* If our ring's head has not moved as far, the descriptor now means another ring. */
        if (ring && ring->entries != MAP_FAILED && head_of(ring) - task->call.head < result)
            task->call.opcode_count = 0;
        for (i64 i = 0; i < result; i++)
            log_operation(task, task->pid, i < task->call.opcode_count ? task->call.opcodes[i] : UNKNOWN,
                          task->call.time, 0);
    }
}
