#include "tracer/warp/rings.h"

#include <stdint.h>
#include <stdlib.h>

#include "common/memory.h"
#include "tracer/warp/memory.h"
#include "tracer/warp/ring_table.h"
#include "tracer/warp/times.h"
#include "tracer/warp/waits.h"

/* The arguments of io_uring_enter that follow the ring, and its flags. */
enum { TO_SUBMIT = 2, TO_AWAIT, FLAGS, OPTIONS };
enum {
    ENTER_HAS_OPTIONS = 1 << 3,
    ENTER_NAMES_REGISTERED_RING = 1 << 4,
    ENTER_HAS_DEADLINE = 1 << 5,
    ENTER_HAS_REGISTERED_OPTIONS = 1 << 6,
};

/* The kernel's struct io_uring_getevents_arg. */
struct enter_options {
    u64 signal_mask;
    u32 signal_mask_size;
    u32 shortest_wait; /* in microseconds */
    u64 timeout;
};

enum { OPCODE_TIMEOUT = 11, OPCODE_CHANGE_TIMEOUT = 12, OPCODE_LINK_TIMEOUT = 15 };

/* Offsets in an entry. Its flags are the upper half of the last field. */
enum { SECOND_ADDRESS_FIELD = 8, ADDRESS_FIELD = 16, FLAGS_FIELD = 24, HALF = 32 };
enum {
    TIMEOUT_IS_DEADLINE = 1 << 0,
    TIMEOUT_IS_UPDATE = 1 << 1,
    TIMEOUT_ON_BOOTTIME = 1 << 2,
    TIMEOUT_ON_REALTIME = 1 << 3,
    TIMEOUT_IS_UPDATE_OF_LINK = 1 << 4,
    KNOWN_TIMEOUT_FLAGS = (1 << 7) - 1,
};

struct edit {
    u32 index;
    u32 field;
    u64 before;
    u64 after;
};

struct edits {
    struct edit *list;
    size_t count;
    bool waits; /* the syscall's own timeout has been translated too */
};

static struct edits *edits_of(const struct task *task) {
    static const struct state_key key = {.size = sizeof(struct edits)};
    return state_of_feature(task->features, &key);
}

/* When the last of the timeouts so far ends, on the true CLOCK_MONOTONIC. */
struct last_timeouts {
    i64 any;
    i64 for_date;
};

static struct last_timeouts *last_timeouts_of(const struct session *session) {
    static const struct state_key key = {.size = sizeof(struct last_timeouts)};
    return state_of_feature(session->states, &key);
}

bool may_have_ring_timeout(const struct session *session, bool only_for_date) {
    const struct last_timeouts *last = last_timeouts_of(session);
    i64 now = read_true_clock(CLOCK_MONOTONIC);
    return last->for_date > now || (!only_for_date && last->any > now);
}

static void note_timeout(const struct call *call, struct deadline deadline) {
    struct last_timeouts *last = last_timeouts_of(call->session);
    i64 end = true_deadline_on(call->clocks, deadline, CLOCK_MONOTONIC);
    if (end > last->any) {
        last->any = end;
    }
    if (end > last->for_date && deadline.clock == CLOCK_REALTIME) {
        last->for_date = end;
    }
}

void forget_ring_edits(const struct task *task) {
    struct edits *edits = edits_of(task);
    free(edits->list);
    *edits = (struct edits){0};
}

/* The kernel reads a timeout as it takes the operation, so the arena's places are soon free to be used again. */
static word copy_to_arena(const struct call *call, i64 time) {
    static const struct state_key key = {.size = sizeof(u32)};
    const struct region *region = call->task->space->hook.region;
    u32 *copies_made = state_of_feature(call->session->states, &key);
    i64 *copy = region->arena->ring_timeouts[*copies_made % RING_TIMEOUT_ROOM];
    (*copies_made)++;
    copy[0] = time / (i64)SECOND;
    copy[1] = time % (i64)SECOND;
    return region->remote_arena + ((word)copy - (word)region->arena);
}

/* Without a vDSO there is no arena. */
static bool find_room_for(struct call *call, i64 time, u64 *address) {
    enum { MOST_COPIES_ON_STACK = 8 };
    size_t count = edits_of(call->task)->count;
    if (is_hooked(call->task->space)) {
        *address = copy_to_arena(call, time);
        return count < RING_TIMEOUT_ROOM;
    }
    if (count >= MOST_COPIES_ON_STACK) {
        return false;
    }
    *address = copy_timeouts_to_stack(call, TIME_AS_WIDE_TIMESPEC, &time, 1);
    return true;
}

static i32 clock_in_flags(u32 flags) {
    if (flags & TIMEOUT_ON_REALTIME) {
        return CLOCK_REALTIME;
    }
    if (flags & TIMEOUT_ON_BOOTTIME) {
        return CLOCK_BOOTTIME;
    }
    return CLOCK_MONOTONIC;
}

/* An update does not name its clock. So this fails if the ring's timeouts have been on several. */
static bool find_clock_of_update(const struct known_ring *ring, i32 *clock) {
    *clock = CLOCK_MONOTONIC;
    if (ring->timeout_clocks != 0) {
        *clock = __builtin_ctz(ring->timeout_clocks);
    }
    return __builtin_popcount(ring->timeout_clocks) <= 1;
}

static bool edit_entry(struct call *call, const struct known_ring *ring, const struct uring_access *access,
                       struct edit edit, struct timeout_kind kind) {
    const struct warp_clocks *clocks = call->clocks;
    i64 time = 0;
    if (!read_uring_field(&ring->parameters, access, edit.index, edit.field, &edit.before)) {
        return false;
    }
    if (!is_warped(clocks, kind.clock) || !read_times(call, TIME_AS_WIDE_TIMESPEC, edit.before, &time, 1)) {
        return true;
    }
    if (kind.is_deadline) {
        struct deadline deadline = deadline_at(clocks, kind.clock, time);
        note_timeout(call, deadline);
        time = true_deadline(clocks, deadline);
    } else {
        note_timeout(call, deadline_after(clocks, time));
        time = true_span(clocks->rate, time);
    }
    if (!find_room_for(call, time, &edit.after)) {
        return false;
    }
    struct edits *edits = edits_of(call->task);
    edits->list = reallocate(edits->list, (edits->count + 1) * sizeof edit);
    edits->list[edits->count] = edit;
    edits->count++;
    return write_uring_field(&ring->parameters, access, edit.index, edit.field, edit.after);
}

/* False if the operation has a timeout that cannot be translated. */
static bool translate_operation(struct call *call, struct known_ring *ring, const struct uring_access *access,
                                struct waiting_operation operation) {
    bool is_change = operation.opcode == OPCODE_CHANGE_TIMEOUT;
    if (operation.opcode != OPCODE_TIMEOUT && operation.opcode != OPCODE_LINK_TIMEOUT && !is_change) {
        return true;
    }
    u64 field = 0;
    if (!read_uring_field(&ring->parameters, access, operation.index, FLAGS_FIELD, &field)) {
        return false;
    }
    u32 flags = field >> HALF;
    if (flags & ~(u32)KNOWN_TIMEOUT_FLAGS) {
        return false;
    }
    struct timeout_kind kind = {.is_deadline = (flags & TIMEOUT_IS_DEADLINE) != 0, .clock = clock_in_flags(flags)};
    struct edit edit = {.index = operation.index, .field = ADDRESS_FIELD};
    if (!is_change) {
        ring->timeout_clocks |= 1U << kind.clock;
        return edit_entry(call, ring, access, edit, kind);
    }
    if (!(flags & (TIMEOUT_IS_UPDATE | TIMEOUT_IS_UPDATE_OF_LINK))) {
        return true;
    }
    edit.field = SECOND_ADDRESS_FIELD;
    return (!kind.is_deadline || find_clock_of_update(ring, &kind.clock)) && edit_entry(call, ring, access, edit, kind);
}

static bool translate_operations(struct call *call, struct known_ring *ring, const struct uring_access *access) {
    struct waiting_queue queue = {.most_slots = (u32)argument(call, TO_SUBMIT)};
    if (queue.most_slots == 0) {
        return true;
    }
    if (queue.most_slots > MOST_URING_ENTRIES) {
        queue.most_slots = MOST_URING_ENTRIES;
    }
    queue.operations = allocate(queue.most_slots * sizeof *queue.operations);
    bool is_whole = read_uring_queue(&ring->parameters, access, &queue) && queue.beyond != UNREAD_TOO_NEW;
    for (u32 i = 0; is_whole && i < queue.count; i++) {
        is_whole = translate_operation(call, ring, access, queue.operations[i]);
    }
    free(queue.operations);
    return is_whole;
}

static bool translate_own_timeout(struct call *call, const struct known_ring *ring) {
    u32 flags = (u32)argument(call, FLAGS);
    if (!(flags & ENTER_HAS_OPTIONS) || !warps_spans(call->clocks->warped)) {
        return true;
    }
    if (flags & ENTER_HAS_REGISTERED_OPTIONS) {
        return false;
    }
    struct enter_options options;
    if (!read_memory(call->session, call->task, argument(call, OPTIONS), &options, sizeof options)) {
        return true;
    }
    struct timeout_kind kind = {.is_deadline = (flags & ENTER_HAS_DEADLINE) != 0, .clock = ring->clock};
    i64 timeout = 0;
    call->times.format = TIME_AS_WIDE_TIMESPEC;
    if (begin_wait(call, kind, options.timeout, &timeout)) {
        options.timeout = copy_timeouts_to_stack(call, TIME_AS_WIDE_TIMESPEC, &timeout, 1);
        edits_of(call->task)->waits = true;
    }
    i64 shortest_wait = true_span(call->clocks->rate, options.shortest_wait);
    options.shortest_wait = UINT32_MAX;
    if (shortest_wait < UINT32_MAX) {
        options.shortest_wait = (u32)shortest_wait;
    }
    change_argument(call, OPTIONS, copy_to_stack(call, &options, sizeof options));
    return true;
}

static struct known_ring *entered_ring(const struct call *call, struct uring_access *access) {
    return ring_of_call(call, (argument(call, FLAGS) & ENTER_NAMES_REGISTERED_RING) != 0, access);
}

/* The program may submit an entry again as it is. One that another thread has filled anew is left alone. */
static void undo_edits(const struct call *call, const struct edits *edits) {
    struct uring_access access;
    const struct known_ring *ring = entered_ring(call, &access);
    for (size_t i = 0; ring != NULL && i < edits->count; i++) {
        const struct edit *edit = &edits->list[i];
        u64 present = 0;
        if (read_uring_field(&ring->parameters, &access, edit->index, edit->field, &present) &&
            present == edit->after) {
            write_uring_field(&ring->parameters, &access, edit->index, edit->field, edit->before);
        }
    }
}

static i64 end_enter(struct call *call, i64 result) {
    const struct edits *edits = edits_of(call->task);
    if (edits->count != 0) {
        undo_edits(call, edits);
    }
    if (edits->waits) {
        result = end_wait(call, result);
    }
    forget_ring_edits(call->task);
    return result;
}

static void translate_enter(struct call *call) {
    struct uring_access access;
    struct known_ring *ring = entered_ring(call, &access);
    if (ring == NULL) {
        return;
    }
    if (!translate_operations(call, ring, &access) || !translate_own_timeout(call, ring)) {
        give_up(call->session, call->task, PROBLEM_UNKNOWN_RING);
    }
    if (edits_of(call->task)->count != 0 || call->is_changed) {
        call->on_exit = end_enter;
    }
}

void translate_ring_call(struct call *call) {
    if (call->syscall.known == KNOWN_IO_URING_SETUP) {
        note_ring_setup(call);
    } else if (call->syscall.known == KNOWN_IO_URING_REGISTER) {
        note_ring_registration(call);
    } else {
        translate_enter(call);
    }
}
