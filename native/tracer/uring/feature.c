#include "tracer/uring/feature.h"

#include <sys/mman.h>

#include "tracer/base/clock.h"
#include "tracer/target/proc.h"
#include "tracer/target/remote.h"
#include "tracer/uring/description.h"
#include "tracer/uring/enter.h"
#include "tracer/uring/polled.h"

enum { SETUP_ENTRIES, SETUP_PARAMETERS };
enum { REGISTER_RING, REGISTER_OPERATION, REGISTER_ARGUMENT };
enum { MMAP_ADDRESS, MMAP_SIZE, MMAP_PROTECTION, MMAP_FLAGS, MMAP_DESCRIPTOR, MMAP_OFFSET };
enum { MREMAP_ADDRESS, MREMAP_SIZE, MREMAP_NEW_SIZE, MREMAP_FLAGS, MREMAP_NEW_ADDRESS };
enum { REGISTER_INDEXES = 20, REGISTER_RESIZE = 33 };
#define REGISTER_BY_INDEX (1U << 31)

static bool is_wanted(const struct settings *settings) {
    return settings->watches_syscalls;
}

static bool is_in(const struct task *task, enum known_syscall which) {
    return task->syscall.known == which;
}

/* Count what the kernel's polling threads have taken from the rings. */
static void count_polled_operations(struct session *session) {
    FOR_EACH_URING (ring, session) {
        count_polled(session, ring, NULL, session->is_leaving);
    }
}

/* A process's rings end when its leader does, or execs. */
static void forget_urings_of(struct session *session, struct task *task) {
    forget_uring_thread(task);
    int pid = task->tracee.pid;
    if (task->tracee.tid != pid) {
        return;
    }
    struct uring *next = NULL;
    for (struct uring *ring = *first_uring(session); ring != NULL; ring = next) {
        next = ring->next;
        if (ring->pid == pid) {
            release_uring(session, ring);
        }
    }
}

static void find_polled_urings(struct session *session, struct task *task) {
    DIR *descriptors = proc_list(task->tracee.tid, "fd");
    if (descriptors == NULL) {
        return;
    }
    bool has_polled_ring = false;
    for (int each = next_number_in(descriptors); each >= 0; each = next_number_in(descriptors)) {
        const struct uring *ring = meet_uring(session, task, each);
        has_polled_ring = has_polled_ring || (ring != NULL && is_polled(ring));
    }
    closedir(descriptors);
    /* Its ring has no descriptor any more. The threads that we do not trace are io_uring's own. */
    bool has_kernel_threads = status_number(task->tracee.tid, "Threads") > task->space->users;
    if (!has_polled_ring && has_kernel_threads && has_polling_thread(task->tracee.pid)) {
        report_uncounted(session, task->tracee.pid);
    }
}

static void release_if_out_of_reach(struct session *session, struct uring *ring) {
    if (ring->is_closed && ring->mappings[AREA_OF_INDEXES].size == 0 && ring->mappings[AREA_OF_ENTRIES].size == 0) {
        release_uring(session, ring);
    }
}

static bool overlaps(const struct uring_mapping *mapping, word start, word size) {
    return mapping->size != 0 && (mapping->start - start < size || start - mapping->start < mapping->size);
}

/* Whatever comes to lie there later is not the ring. */
static void before_unmapping(struct session *session, const struct task *task, word start, word size) {
    struct uring *next = NULL;
    for (struct uring *ring = *first_uring(session); ring != NULL; ring = next) {
        next = ring->next;
        bool is_touched = false;
        for (int area = 0; area < URING_AREAS; area++) {
            if (ring->pid == task->tracee.pid && overlaps(&ring->mappings[area], start, size)) {
                count_polled(session, ring, task, true);
                ring->mappings[area].size = 0;
                is_touched = true;
            }
        }
        if (is_touched) {
            release_if_out_of_reach(session, ring);
        }
    }
}

static void before_closing(struct session *session, const struct task *task, u32 first, u32 last) {
    struct uring *next = NULL;
    for (struct uring *ring = *first_uring(session); ring != NULL; ring = next) {
        next = ring->next;
        u32 descriptor = (u32)ring->descriptor;
        if (ring->pid == task->tracee.pid && !ring->is_closed && descriptor >= first && descriptor <= last) {
            count_polled(session, ring, task, ring->mappings[AREA_OF_INDEXES].size == 0);
            ring->is_closed = true;
            release_if_out_of_reach(session, ring);
        }
    }
}

static void count_before_end(struct session *session, const struct task *task) {
    FOR_EACH_URING (ring, session) {
        if (ring->pid == task->tracee.pid) {
            count_polled(session, ring, task, true);
        }
    }
}

static void watch_urings_at_exit(struct session *session, struct task *task) {
    record_taken_operations(session, task);
    count_before_end(session, task);
}

static void before_remapping(struct session *session, const struct task *task) {
    const word *arguments = task->syscall.arguments;
    before_unmapping(session, task, arguments[MREMAP_ADDRESS], arguments[MREMAP_SIZE]);
    if (arguments[MREMAP_FLAGS] & MREMAP_FIXED) {
        before_unmapping(session, task, arguments[MREMAP_NEW_ADDRESS], arguments[MREMAP_NEW_SIZE]);
    }
}

static void watch_urings_before_syscall(struct session *session, struct task *task) {
    const word *arguments = task->syscall.arguments;
    if (is_in(task, KNOWN_IO_URING_ENTER)) {
        before_uring_enter(session, task);
    } else if (*first_uring(session) == NULL) {
        return;
    } else if (is_in(task, KNOWN_MUNMAP) || (is_in(task, KNOWN_MMAP) && (arguments[MMAP_FLAGS] & MAP_FIXED))) {
        before_unmapping(session, task, arguments[MMAP_ADDRESS], arguments[MMAP_SIZE]);
    } else if (is_in(task, KNOWN_MREMAP)) {
        before_remapping(session, task);
    } else if (is_in(task, KNOWN_CLOSE)) {
        before_closing(session, task, (u32)arguments[0], (u32)arguments[0]);
    } else if (is_in(task, KNOWN_CLOSE_RANGE) && arguments[2] == 0) {
        before_closing(session, task, (u32)arguments[0], (u32)arguments[1]);
    } else if (is_exec(task->syscall.known)) {
        count_before_end(session, task);
    }
}

/* The memory of a new or resized ring is new too, so no mapping from before shows it. */
static void set_layout(struct uring *ring, const struct task *task, const struct uring_parameters *parameters) {
    ring->has_layout = true;
    ring->parameters = *parameters;
    const u64 addresses[URING_AREAS] = {
        [AREA_OF_INDEXES] = parameters->indexes_address,
        [AREA_OF_ENTRIES] = parameters->entries_address,
    };
    for (int area = 0; area < URING_AREAS; area++) {
        ring->mappings[area] = (struct uring_mapping){0};
        if ((parameters->flags & URING_IS_IN_USER_MEMORY) && ring->pid == task->tracee.pid) {
            ring->mappings[area] =
                (struct uring_mapping){.start = addresses[area], .size = size_of_area(parameters, area)};
        }
    }
}

/* For a ring without a descriptor. No inode has such a number, and the thread's next ring at this index replaces it. */
static u64 identity_of_index(const struct task *task, u32 index) {
    return 1ULL << 63 | (u64)task->tracee.tid << 32 | index;
}

static void after_setup(struct session *session, struct task *task, int result) {
    struct uring_handle handle = {.tid = task->tracee.tid, .pid = task->tracee.pid, .descriptor = -1};
    struct uring_parameters parameters;
    if (peek(handle.tid, task->syscall.arguments[SETUP_PARAMETERS], &parameters, sizeof parameters)) {
        if (parameters.flags & URING_HAS_ONLY_AN_INDEX) {
            handle.identity = identity_of_index(task, result);
            set_registered_uring(task, result, handle.identity);
        } else {
            handle.descriptor = result;
            handle.identity = identify_uring(handle.tid, handle.pid, result);
        }
    }
    if (handle.identity != 0) {
        struct uring *ring = add_uring(session, &handle);
        set_layout(ring, task, &parameters);
        ring->is_closed = handle.descriptor < 0;
        ring->counted_at = now();
    } else if (has_polling_thread(handle.pid)) {
        report_uncounted(session, handle.pid);
    }
}

static void after_mapping(struct session *session, const struct task *task, word start) {
    const word *arguments = task->syscall.arguments;
    u64 offset = arguments[MMAP_OFFSET] * mmap_offset_unit(task->syscall.abi);
    if (!(arguments[MMAP_FLAGS] & MAP_SHARED) || (arguments[MMAP_FLAGS] & MAP_ANONYMOUS)) {
        return;
    }
    for (int area = 0; area < URING_AREAS; area++) {
        struct uring *ring = NULL;
        if (offset == file_offset_of(area)) {
            ring = meet_uring(session, task, (int)arguments[MMAP_DESCRIPTOR]);
        }
        if (ring != NULL && ring->pid == task->tracee.pid) {
            ring->mappings[area] = (struct uring_mapping){.start = start, .size = arguments[MMAP_SIZE]};
        }
    }
}

/* Unregistering needs no attention: the index cannot be used until it has been registered again. */
static void after_registering_indexes(struct session *session, struct task *task, i64 count) {
    struct {
        u32 index;
        u32 reserved;
        u64 descriptor;
    } update;
    for (i64 i = 0; i < count; i++) {
        word address = task->syscall.arguments[REGISTER_ARGUMENT] + i * sizeof update;
        if (!peek(task->tracee.tid, address, &update, sizeof update)) {
            return;
        }
        const struct uring *ring = meet_uring(session, task, (int)update.descriptor);
        set_registered_uring(task, update.index, 0);
        if (ring != NULL) {
            set_registered_uring(task, update.index, ring->identity);
        }
    }
}

static void after_resize(struct session *session, const struct task *task) {
    const word *arguments = task->syscall.arguments;
    struct uring *ring = NULL;
    if (arguments[REGISTER_OPERATION] & REGISTER_BY_INDEX) {
        ring = registered_uring(session, task, (u32)arguments[REGISTER_RING]);
    } else {
        ring = meet_uring(session, task, (int)arguments[REGISTER_RING]);
    }
    if (ring == NULL || !ring->has_layout) {
        return;
    }
    struct uring_parameters parameters;
    if (!peek(task->tracee.tid, arguments[REGISTER_ARGUMENT], &parameters, sizeof parameters)) {
        parameters = (struct uring_parameters){0};
    }
    parameters.flags = ring->parameters.flags;
    set_layout(ring, task, &parameters);
}

static void after_register(struct session *session, struct task *task, i64 result) {
    u32 operation = (u32)task->syscall.arguments[REGISTER_OPERATION] & ~REGISTER_BY_INDEX;
    if (operation == REGISTER_INDEXES) {
        after_registering_indexes(session, task, result);
    } else if (operation == REGISTER_RESIZE) {
        after_resize(session, task);
    }
}

static void watch_urings_after_syscall(struct session *session, struct task *task, struct syscall_outcome outcome) {
    if (outcome.ending != SYSCALL_HAS_RETURNED) {
        return;
    }
    i64 result = outcome.result;
    if (is_in(task, KNOWN_IO_URING_ENTER)) {
        after_uring_enter(session, task, result);
    } else if (is_error(result)) {
        return;
    } else if (is_in(task, KNOWN_IO_URING_SETUP)) {
        after_setup(session, task, (int)result);
    } else if (is_in(task, KNOWN_IO_URING_REGISTER)) {
        after_register(session, task, result);
    } else if (*first_uring(session) != NULL && is_in(task, KNOWN_MMAP)) {
        after_mapping(session, task, (word)result);
    }
}

const struct feature uring_feature = {
    .is_wanted = is_wanted,
    .on_periodic_check = count_polled_operations,
    .after_attach = find_polled_urings,
    .before_detach = count_polled_operations,
    .on_exit_stop = watch_urings_at_exit,
    .on_leaving_space = forget_urings_of,
    .on_syscall_entry = watch_urings_before_syscall,
    .on_syscall_exit = watch_urings_after_syscall,
};
