#include "tracer/uring/enter.h"

#include <stdlib.h>

#include "common/memory.h"
#include "tracer/counting/events.h"
#include "tracer/uring/description.h"
#include "tracer/uring/polled.h"

enum { ENTER_RING, ENTER_TO_SUBMIT, ENTER_MIN_COMPLETE, ENTER_FLAGS };
enum { ENTER_WAKES_POLLER = 1 << 1, ENTER_WAITS_FOR_POLLER = 1 << 2, ENTER_BY_INDEX = 1 << 4 };
enum { REGISTERED_INDEXES = 16, MOST_CANDIDATES = 256 };

struct submission {
    bool is_open;
    bool is_guess; /* of which ring an index means */
    u64 identity;
    u64 claims;   /* the ring's, with this one */
    u64 contests; /* the ring's, before this one */
    struct waiting_queue queue;
};

/* One allocation, which grows. */
struct uring_thread {
    u64 registered[REGISTERED_INDEXES];
    struct submission submission;
    u32 room;
    struct waiting_operation operations[];
};

/* It points to NULL until the thread uses io_uring. */
static struct uring_thread **thread_of_task(const struct task *task) {
    static const struct state_key key = {.size = sizeof(struct uring_thread *)};
    return (struct uring_thread **)state_of_feature(task->features, &key);
}

static struct submission *submission_of(const struct task *task) {
    return &(*thread_of_task(task))->submission;
}

void forget_uring_thread(struct task *task) {
    free(*thread_of_task(task));
    *thread_of_task(task) = NULL;
}

static struct uring_thread *thread_with_room(struct task *task, u32 room) {
    if (*thread_of_task(task) == NULL) {
        *thread_of_task(task) = allocate(sizeof(struct uring_thread));
    }
    struct uring_thread *thread = *thread_of_task(task);
    if (thread->room < room) {
        thread = reallocate(thread, sizeof *thread + room * sizeof *thread->operations);
        thread->room = room;
        *thread_of_task(task) = thread;
    }
    return thread;
}

void set_registered_uring(struct task *task, u32 index, u64 identity) {
    if (index < REGISTERED_INDEXES) {
        thread_with_room(task, 0)->registered[index] = identity;
    }
}

struct uring *registered_uring(struct session *session, const struct task *task, u32 index) {
    if (*thread_of_task(task) == NULL || index >= REGISTERED_INDEXES) {
        return NULL;
    }
    return find_uring(session, (*thread_of_task(task))->registered[index]);
}

static bool is_submitting(const struct task *task) {
    return task != NULL && *thread_of_task(task) != NULL && submission_of(task)->is_open;
}

static bool enters_by_index(const struct task *task) {
    return (task->syscall.arguments[ENTER_FLAGS] & ENTER_BY_INDEX) != 0;
}

/* With the descriptor that the thread itself has given, if it gave one. */
static struct uring_access access_for(const struct session *session, const struct uring *ring,
                                      const struct task *task) {
    struct uring_access access = access_to(session, ring, task);
    if (!enters_by_index(task)) {
        access.handle.tid = task->tracee.tid;
        access.handle.pid = task->tracee.pid;
        access.handle.descriptor = (int)task->syscall.arguments[ENTER_RING];
    }
    return access;
}

static void claim(const struct session *session, struct uring *ring, const struct task *task, u32 head) {
    if (ring->claimed_head == head && ring->claimed_by != task->tracee.tid &&
        is_submitting(find_task(&session->tasks, ring->claimed_by))) {
        ring->contests++;
    }
    ring->claimed_by = task->tracee.tid;
    ring->claimed_head = head;
    ring->claims++;
}

static void give_up(struct submission *submission, enum unread why) {
    submission->queue.count = 0;
    submission->queue.beyond = why;
}

static void read_submission(struct session *session, struct uring *ring, struct task *task) {
    struct submission *submission = submission_of(task);
    struct uring_access access = access_for(session, ring, task);
    if (ring->parameters.flags & ~KNOWN_URING_FLAGS) {
        give_up(submission, UNREAD_TOO_NEW);
    } else if ((ring->has_layout && read_uring_queue(&ring->parameters, &access, &submission->queue)) ||
               read_described_queue(&access.handle, &session->context.names, &submission->queue)) {
        submission->identity = ring->identity;
        submission->contests = ring->contests;
        claim(session, ring, task, submission->queue.head);
        submission->claims = ring->claims;
    } else if (ring->has_layout) {
        give_up(submission, UNREAD_NO_ACCESS);
    } else {
        give_up(submission, UNREAD_NOT_DESCRIBED);
    }
}

/* For an index that was registered before the attach: a ring from that time in which entries wait. The thread claims
 * all such rings, so a guess whose head moves, and which nobody has contested, is right. NULL if there is none. */
static struct uring *guess_ring(const struct session *session, const struct task *task) {
    struct uring *guess = NULL;
    int candidates = 0;
    FOR_EACH_URING (ring, session) {
        if (ring->pid != task->tracee.pid || ring->has_layout || is_polled(ring) || ++candidates > MOST_CANDIDATES) {
            continue;
        }
        struct uring_access access = access_to(session, ring, task);
        struct uring_description description = describe_uring(&access.handle);
        if (description.waiting == 0) {
            continue;
        }
        /* The least recently used is taken, which gives each its turn. */
        if (guess != NULL) {
            access = access_to(session, guess, task);
            claim(session, guess, task, describe_uring(&access.handle).head);
        }
        guess = ring;
    }
    return guess;
}

/* Then io_uring_enter returns to_submit, whatever was submitted. */
static bool index_means_polled_ring(const struct session *session, const struct task *task) {
    if (task->syscall.arguments[ENTER_FLAGS] & (ENTER_WAKES_POLLER | ENTER_WAITS_FOR_POLLER)) {
        return true;
    }
    FOR_EACH_URING (ring, session) {
        if (ring->pid == task->tracee.pid && !ring->has_layout && is_polled(ring)) {
            return true;
        }
    }
    return false;
}

static void read_through_unknown_index(struct session *session, struct task *task) {
    struct submission *submission = submission_of(task);
    const struct uring *guess = guess_ring(session, task);
    if (guess != NULL) {
        submission->is_guess = true;
        read_submission(session, find_uring(session, guess->identity), task);
    } else if (index_means_polled_ring(session, task)) {
        submission->is_open = false;
    } else {
        give_up(submission, UNREAD_WHICH_RING);
    }
}

void before_uring_enter(struct session *session, struct task *task) {
    u32 number = (u32)task->syscall.arguments[ENTER_RING];
    u32 most_slots = (u32)task->syscall.arguments[ENTER_TO_SUBMIT];
    if (most_slots > MOST_URING_ENTRIES) {
        most_slots = MOST_URING_ENTRIES;
    }
    struct uring_thread *thread = thread_with_room(task, most_slots);
    struct submission *submission = &thread->submission;
    *submission = (struct submission){.queue = {.most_slots = most_slots, .operations = thread->operations}};
    if (most_slots == 0) {
        return;
    }
    struct uring *ring = NULL;
    if (enters_by_index(task)) {
        ring = registered_uring(session, task, number);
    } else {
        ring = meet_uring(session, task, (int)number);
    }
    submission->is_open = ring == NULL || !is_polled(ring);
    if (ring != NULL && submission->is_open) {
        read_submission(session, ring, task);
    } else if (ring != NULL) {
        count_polled(session, ring, task, false);
    } else if (enters_by_index(task)) {
        read_through_unknown_index(session, task);
    } else {
        give_up(submission, UNREAD_NO_ACCESS);
    }
}

static u32 slots_in(const struct waiting_queue *queue) {
    u32 slots = 0;
    for (u32 i = 0; i < queue->count; i++) {
        slots += 1 + queue->operations[i].takes_two_slots;
    }
    return slots;
}

/* UNREAD_NONE if this thread has submitted the first `slots` of what was read. */
static enum unread check_submission(struct session *session, const struct task *task, u32 slots) {
    const struct submission *submission = submission_of(task);
    const struct uring *ring = find_uring(session, submission->identity);
    if (ring == NULL) {
        return UNREAD_NO_ACCESS;
    }
    bool is_contested = ring->contests != submission->contests;
    if (ring->parameters.flags & URING_REWINDS) {
        if (is_contested) {
            return UNREAD_CHANGED;
        }
        return UNREAD_NONE;
    }
    struct uring_access access = access_for(session, ring, task);
    u32 head = 0;
    if (!read_head(ring, &access, &head)) {
        return UNREAD_NO_ACCESS;
    }
    u32 moved = head - submission->queue.head;
    bool is_exact = moved == slots || (submission->queue.ends_at_bad_index && moved == slots + 1);
    if (submission->is_guess && (!is_exact || is_contested)) {
        return UNREAD_WHICH_RING;
    }
    /* While it waited for completions, others have taken their turns. */
    bool was_followed = ring->claims != submission->claims && ring->contests == 0 && (i32)(moved - slots) > 0;
    if (is_exact || was_followed) {
        return UNREAD_NONE;
    }
    return UNREAD_CHANGED;
}

static void record_operation(struct session *session, const struct task *task, struct uring_event operation) {
    const struct names *names = &session->context.names;
    const struct name *name = name_of(names, NAME_TABLE_OPCODE, operation.opcode);
    if (name == NULL) {
        name = name_of(names, NAME_TABLE_OPCODE, UNKNOWN_OPCODE);
    }
    if (name != NULL && name->is_wanted) {
        struct record record = {
            .kind = KIND_URING,
            .pid = task->tracee.pid,
            .tid = task->tracee.tid,
            .time = task->syscall.start_time,
            .uring = operation,
        };
        record_event(session, task->space, record);
    }
}

static void record_slots(struct session *session, const struct task *task, u32 slots) {
    const struct waiting_queue *queue = &submission_of(task)->queue;
    u32 slot = 0;
    for (u32 i = 0; slot < slots; i++) {
        struct uring_event operation = {.opcode = UNKNOWN_OPCODE, .unread = queue->beyond};
        u32 size = 1;
        if (i < queue->count) {
            operation = (struct uring_event){.opcode = queue->operations[i].opcode};
            size += queue->operations[i].takes_two_slots;
        }
        record_operation(session, task, operation);
        slot += size;
    }
}

void record_taken_operations(struct session *session, struct task *task) {
    if (!is_submitting(task) || !task->syscall.is_open) {
        return;
    }
    struct submission *submission = submission_of(task);
    submission->is_open = false;
    const struct uring *ring = find_uring(session, submission->identity);
    u32 slots = slots_in(&submission->queue);
    /* Without a result, only a head that nobody else can have moved shows that they were taken. */
    if (ring != NULL && ring->contests == submission->contests && !(ring->parameters.flags & URING_REWINDS) &&
        check_submission(session, task, slots) == UNREAD_NONE) {
        record_slots(session, task, slots);
    }
}

static void keep_guess(struct session *session, struct task *task) {
    struct uring *ring = find_uring(session, submission_of(task)->identity);
    ring->contests = 0;
    set_registered_uring(task, (u32)task->syscall.arguments[ENTER_RING], ring->identity);
}

void after_uring_enter(struct session *session, struct task *task, i64 result) {
    if (!is_submitting(task)) {
        return;
    }
    struct submission *submission = submission_of(task);
    submission->is_open = false;
    if (result <= 0 || result > submission->queue.most_slots) {
        return;
    }
    if (submission->queue.count != 0) {
        enum unread doubt = check_submission(session, task, (u32)result);
        if (doubt != UNREAD_NONE) {
            give_up(submission, doubt);
        } else if (submission->is_guess) {
            keep_guess(session, task);
        }
    }
    record_slots(session, task, (u32)result);
}
