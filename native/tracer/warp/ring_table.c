#include "tracer/warp/ring_table.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/maps.h"
#include "common/memory.h"
#include "tracer/target/proc.h"
#include "tracer/warp/memory.h"

/* We do not see a ring's end. Beyond this many, the one that has gone unused for longest is forgotten. */
enum { MOST_KNOWN_RINGS = 4096 };

/* IORING_REGISTER_* */
enum { REGISTER_RINGS = 20, REGISTER_CLOCK = 29, RESIZE_RINGS = 33 };
#define NAMES_REGISTERED_RING (1U << 31)

enum { MOST_REGISTERED_RINGS = 16 };

/* The kernel's struct io_uring_rsrc_update. */
struct ring_registration {
    u32 index;
    u32 reserved;
    u64 descriptor;
};

/* The list has the latest used first. */
static struct known_ring **first_ring(const struct session *session) {
    static const struct state_key key = {.size = sizeof(struct known_ring *)};
    return (struct known_ring **)state_of_feature(session->states, &key);
}

static struct uring_handle *registered_rings_of(const struct task *task) {
    static const struct state_key key = {.size = MOST_REGISTERED_RINGS * sizeof(struct uring_handle)};
    return state_of_feature(task->features, &key);
}

/* Takes it out of the list. If it is not there and the list is full, this takes out the last one. Otherwise NULL. */
static struct known_ring *take_ring(const struct session *session, u64 identity) {
    struct known_ring **link = first_ring(session);
    for (size_t count = 1; *link != NULL && (*link)->identity != identity && count < MOST_KNOWN_RINGS; count++) {
        link = &(*link)->next;
    }
    struct known_ring *ring = *link;
    if (ring != NULL) {
        *link = ring->next;
    }
    return ring;
}

static void put_first(const struct session *session, struct known_ring *ring) {
    ring->next = *first_ring(session);
    *first_ring(session) = ring;
}

static struct uring_handle handle_of(const struct task *task, int descriptor) {
    const struct tracee *tracee = &task->tracee;
    u64 identity = identify_uring(tracee->tid, tracee->pid, descriptor);
    return (struct uring_handle){
        .tid = tracee->tid, .pid = tracee->pid, .descriptor = descriptor, .identity = identity};
}

static i64 end_setup(struct call *call, i64 result) {
    struct uring_parameters parameters;
    if (result < 0 || !read_memory(call->session, call->task, argument(call, 2), &parameters, sizeof parameters)) {
        return result;
    }
    /* A kernel thread takes the operations from a polled ring, with no syscall at which we could translate them. */
    if (parameters.flags & URING_IS_POLLED) {
        give_up(call->session, call->task, PROBLEM_POLLED_RING);
        return result;
    }
    u64 identity = handle_of(call->task, (int)result).identity;
    if (identity == 0 || (parameters.flags & (URING_HAS_ONLY_AN_INDEX | ~(u32)KNOWN_URING_FLAGS))) {
        give_up(call->session, call->task, PROBLEM_UNKNOWN_RING);
        return result;
    }
    free(take_ring(call->session, identity));
    struct known_ring *ring = allocate(sizeof *ring);
    *ring = (struct known_ring){.identity = identity, .parameters = parameters, .clock = CLOCK_MONOTONIC};
    put_first(call->session, ring);
    return result;
}

void note_ring_setup(struct call *call) {
    call->on_exit = end_setup;
}

static void find_mappings(struct known_ring *ring, const struct tracee *tracee) {
    const struct uring_parameters *parameters = &ring->parameters;
    ring->mapped_by = tracee->pid;
    memset(ring->mappings, 0, sizeof ring->mappings);
    if (parameters->flags & URING_IS_IN_USER_MEMORY) {
        const word starts[URING_AREAS] = {parameters->indexes_address, parameters->entries_address};
        for (enum uring_area area = 0; area < URING_AREAS; area++) {
            ring->mappings[area] = (struct uring_mapping){starts[area], size_of_area(parameters, area)};
        }
        return;
    }
    struct maps maps = read_maps(tracee->tid);
    for (size_t i = 0; i < maps.count; i++) {
        const struct mapping *each = &maps.list[i];
        bool is_of_ring = each->inode == ring->identity && strcmp(each->name, "anon_inode:[io_uring]") == 0;
        for (enum uring_area area = 0; is_of_ring && area < URING_AREAS; area++) {
            if (each->offset == file_offset_of(area)) {
                ring->mappings[area] = (struct uring_mapping){.start = each->start, .size = each->end - each->start};
            }
        }
    }
    free_maps(&maps);
}

/* Then a descriptor that we cannot identify may still be a ring. */
static bool hides_descriptors(const struct task *task) {
    struct stat status;
    return !proc_stat(task->tracee.tid, "exe", &status) && errno == EACCES;
}

struct known_ring *ring_of_call(const struct call *call, bool is_registered, struct uring_access *access) {
    u32 number = (u32)argument(call, 1);
    struct uring_handle handle = {0};
    if (!is_registered) {
        handle = handle_of(call->task, (int)number);
    } else if (number < MOST_REGISTERED_RINGS) {
        handle = registered_rings_of(call->task)[number];
    }
    if (handle.identity == 0 && !hides_descriptors(call->task)) {
        return NULL;
    }
    struct known_ring *ring = take_ring(call->session, handle.identity);
    if (ring == NULL || ring->identity != handle.identity) {
        free(ring);
        give_up(call->session, call->task, PROBLEM_UNKNOWN_RING);
        return NULL;
    }
    put_first(call->session, ring);
    if (ring->mapped_by != handle.pid || ring->mappings[AREA_OF_ENTRIES].size == 0) {
        find_mappings(ring, &call->task->tracee);
    }
    *access = (struct uring_access){.mapped_by = handle.tid, .mappings = ring->mappings, .handle = handle};
    return ring;
}

static void note_registered_rings(const struct call *call, i64 count) {
    for (i64 i = 0; i < count; i++) {
        struct ring_registration each;
        if (read_memory(call->session, call->task, argument(call, 3) + i * sizeof each, &each, sizeof each) &&
            each.index < MOST_REGISTERED_RINGS) {
            registered_rings_of(call->task)[each.index] = handle_of(call->task, (int)each.descriptor);
        }
    }
}

static i64 end_registration(struct call *call, i64 result) {
    u32 operation = (u32)argument(call, 2) & ~NAMES_REGISTERED_RING;
    struct uring_access access;
    if (result < 0) {
        return result;
    }
    if (operation == REGISTER_RINGS) {
        note_registered_rings(call, result);
        return result;
    }
    struct known_ring *ring = ring_of_call(call, (argument(call, 2) & NAMES_REGISTERED_RING) != 0, &access);
    if (ring != NULL && operation == REGISTER_CLOCK) {
        read_memory(call->session, call->task, argument(call, 3), &ring->clock, sizeof ring->clock);
    } else if (ring != NULL) {
        /* A resized ring has a new layout, which some kernels do not tell. */
        free(take_ring(call->session, ring->identity));
    }
    return result;
}

void note_ring_registration(struct call *call) {
    u32 operation = (u32)argument(call, 2) & ~NAMES_REGISTERED_RING;
    if (operation == REGISTER_RINGS || operation == REGISTER_CLOCK || operation == RESIZE_RINGS) {
        call->on_exit = end_registration;
    }
}
