#include "tracer/uring/polled.h"

#include "tracer/base/clock.h"
#include "tracer/counting/events.h"
#include "tracer/uring/description.h"

/* No kernel takes an entry in less. A head that moves faster was overwritten by the program. */
enum { QUICKEST_OPERATION_NS = 5 };

/* The tracer attends to nothing else while it logs these. Any more are counted, and lost to the log. */
enum { MOST_LOGGED_AT_ONCE = 1 << 18 };

struct uring *meet_uring(struct session *session, const struct task *task, int descriptor) {
    struct uring_handle handle = {.tid = task->tracee.tid, .pid = task->tracee.pid, .descriptor = descriptor};
    handle.identity = identify_uring(handle.tid, handle.pid, descriptor);
    if (handle.identity == 0) {
        return NULL;
    }
    struct uring *ring = find_uring(session, handle.identity);
    if (ring != NULL) {
        if (ring->pid == handle.pid) {
            ring->descriptor = descriptor;
            ring->is_closed = false;
        }
        return ring;
    }
    ring = add_uring(session, &handle);
    if (describe_uring(&handle).is_polled) {
        ring->parameters.flags |= URING_IS_POLLED;
        ring->mappings[AREA_OF_INDEXES] = find_mapped_indexes(&handle);
        struct uring_access access = access_to(session, ring, task);
        ring->counted_at = now();
        if (!read_head(ring, &access, &ring->counted_head)) {
            report_uncounted(session, ring->pid);
        }
    }
    return ring;
}

static void record_polled(struct session *session, const struct uring *ring, const struct task *thread, u32 count) {
    const struct name *name = name_of(&session->context.names, NAME_TABLE_OPCODE, UNKNOWN_OPCODE);
    if (name == NULL || !name->is_wanted) {
        return;
    }
    struct record record = {
        .kind = KIND_URING,
        .flags = RECORD_TIME_IS_UNKNOWN,
        .pid = ring->pid,
        .time = now(),
        .uring = {.opcode = UNKNOWN_OPCODE, .unread = UNREAD_POLLED},
    };
    if (ring->parameters.flags & URING_HAS_MIXED_ENTRIES) {
        record.uring.unread = UNREAD_POLLED_AND_MIXED;
    }
    u32 logged = 0;
    for (; session->log != NULL && logged < count && logged < MOST_LOGGED_AT_ONCE; logged++) {
        record_event(session, thread->space, record);
    }
    if (logged < count) {
        struct count_key key = key_of_record(&record);
        if (thread->space != NULL) {
            key.executable = thread->space->executable;
        }
        tally_add(&session->harvest.tally, key, count - logged, 0);
    }
}

void count_polled(struct session *session, struct uring *ring, const struct task *near, bool may_be_last) {
    if (!is_polled(ring)) {
        return;
    }
    if (near == NULL || near->tracee.pid != ring->pid) {
        near = thread_of(session, ring->pid);
    }
    struct uring_access access = access_to(session, ring, near);
    u64 time = now();
    u32 head = 0;
    if (near == NULL || !read_head(ring, &access, &head)) {
        return;
    }
    u32 advance = head - ring->counted_head;
    if (advance > (now() - ring->counted_at) / QUICKEST_OPERATION_NS + MOST_URING_ENTRIES) {
        report_uncounted(session, ring->pid);
    } else {
        record_polled(session, ring, near, advance);
    }
    ring->counted_head = head;
    ring->counted_at = time;
    /* A process that is about to end may still be read once more, which changes nothing. */
    ring->is_counted_to_end = may_be_last || (ring->is_counted_to_end && advance == 0);
}
