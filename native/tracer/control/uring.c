#include "tracer/control/uring.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tracer/base/clock.h"
#include "tracer/base/memory.h"
#include "tracer/control/recording.h"
#include "tracer/target/proc.h"
#include "tracer/target/remote.h"
#include "tracer/target/uring_queue.h"

enum { SETUP_ENTRIES, SETUP_PARAMETERS };
enum { REGISTER_DESCRIPTOR, REGISTER_OPERATION, REGISTER_ARGUMENT };
enum { ENTER_DESCRIPTOR, ENTER_TO_SUBMIT, ENTER_MIN_COMPLETE, ENTER_FLAGS };
enum { ENTER_BY_REGISTERED_INDEX = 1 << 4, REGISTER_RING_DESCRIPTORS = 20 };

/* A polled ring's head that has moved further than this was overwritten by the program. */
enum { LONGEST_ADVANCE = 1 << 28 };

struct uring {
    struct uring *next;
    int pid;
    int descriptor;
    int registered_by; /* a thread; 0 if none has */
    int registered_as;
    struct uring_queue queue;
    u32 counted_head; /* of a polled ring */
};

static bool is_polled(const struct uring *ring) {
    return (ring->queue.parameters.flags & URING_IS_POLLED) != 0;
}

static void record_operation(struct session *session, const struct space *space, struct record record) {
    const struct names *names = &session->context.names;
    const struct name *name = name_of(names, NAME_TABLE_OPCODE, record.uring.opcode);
    if (name == NULL) {
        name = name_of(names, NAME_TABLE_OPCODE, UNKNOWN_OPCODE);
    }
    if (name != NULL && name->is_wanted) {
        record.kind = KIND_URING;
        record_event(session, space, record);
    }
}

static void count_polled(struct session *session, struct uring *ring) {
    const struct task *leader = find_task(&session->tasks, ring->pid);
    if (!is_polled(ring) || ring->queue.indexes == NULL || leader == NULL) {
        return;
    }
    u32 head = uring_head(&ring->queue);
    u32 advance = head - ring->counted_head;
    ring->counted_head = head;
    if (advance > LONGEST_ADVANCE) {
        return;
    }
    struct record record = {
        .flags = RECORD_TIME_IS_UNKNOWN,
        .pid = ring->pid,
        .time = now(),
        .uring.opcode = UNKNOWN_OPCODE,
    };
    for (u32 i = 0; i < advance; i++) {
        record_operation(session, leader->space, record);
    }
}

void count_polled_operations(struct session *session) {
    for (struct uring *ring = session->urings; ring != NULL; ring = ring->next) {
        count_polled(session, ring);
    }
}

static void add_uring(struct session *session, const struct task *task, int descriptor,
                      const struct uring_parameters *parameters) {
    struct uring *ring = allocate(sizeof *ring);
    ring->pid = task->tracee.pid;
    ring->descriptor = descriptor;
    ring->queue = map_uring_queue(ring->pid, descriptor, parameters);
    if (ring->queue.indexes != NULL) {
        ring->counted_head = uring_head(&ring->queue);
    } else if (is_polled(ring)) {
        report_problem(session, task->space, PROBLEM_POLLED_RING);
    }
    ring->next = session->urings;
    session->urings = ring;
}

/* With a negative descriptor, all of the process's. */
static void forget_matching(struct session *session, int pid, int descriptor) {
    struct uring **link = &session->urings;
    while (*link != NULL) {
        struct uring *ring = *link;
        if (ring->pid == pid && (descriptor < 0 || ring->descriptor == descriptor)) {
            count_polled(session, ring);
            unmap_uring_queue(&ring->queue);
            *link = ring->next;
            free(ring);
        } else {
            link = &ring->next;
        }
    }
}

static void forget_uring(struct session *session, int pid, int descriptor) {
    if (descriptor >= 0) {
        forget_matching(session, pid, descriptor);
    }
}

void forget_urings_of(struct session *session, int pid) {
    forget_matching(session, pid, -1);
}

static bool is_uring_descriptor(DIR *descriptors, int descriptor) {
    char name[PROC_PATH_ROOM];
    char target[PROC_PATH_ROOM] = "";
    snprintf(name, sizeof name, "%d", descriptor);
    return readlinkat(dirfd(descriptors), name, target, sizeof target - 1) > 0 &&
           strcmp(target, "anon_inode:[io_uring]") == 0;
}

void find_polled_urings(struct session *session, struct task *task) {
    /* Of a polled ring only the head is needed, which comes first in its mapping. */
    const struct uring_parameters head_only = {.entries = 1, .flags = URING_IS_POLLED | URING_HAS_NO_ARRAY};
    DIR *descriptors = proc_list(task->tracee.tid, "fd");
    if (descriptors == NULL) {
        return;
    }
    for (int each = next_number_in(descriptors); each >= 0; each = next_number_in(descriptors)) {
        if (is_uring_descriptor(descriptors, each) && is_polled_uring(task->tracee.tid, each)) {
            add_uring(session, task, each, &head_only);
        }
    }
    closedir(descriptors);
}

static struct uring *find_by_descriptor(const struct session *session, int pid, int descriptor) {
    struct uring *ring = session->urings;
    while (ring != NULL && !(ring->pid == pid && ring->descriptor == descriptor)) {
        ring = ring->next;
    }
    return ring;
}

static bool enters_by_index(const struct task *task) {
    return (task->syscall.arguments[ENTER_FLAGS] & ENTER_BY_REGISTERED_INDEX) != 0;
}

static struct uring *find_entered(const struct session *session, const struct task *task) {
    int number = (int)task->syscall.arguments[ENTER_DESCRIPTOR];
    if (!enters_by_index(task)) {
        return find_by_descriptor(session, task->tracee.pid, number);
    }
    struct uring *ring = session->urings;
    while (ring != NULL && !(ring->registered_by == task->tracee.tid && ring->registered_as == number)) {
        ring = ring->next;
    }
    return ring;
}

static void before_uring_enter(struct session *session, struct task *task) {
    struct submission *submission = &task->syscall.submission;
    const struct uring *ring = find_entered(session, task);
    submission->count = 0;
    submission->is_polled = ring != NULL && is_polled(ring);
    u32 wanted = (u32)task->syscall.arguments[ENTER_TO_SUBMIT];
    if (wanted == 0 || submission->is_polled) {
        return;
    }
    if (wanted > MOST_URING_ENTRIES) {
        wanted = MOST_URING_ENTRIES;
    }
    if (submission->opcodes == NULL) {
        submission->opcodes = allocate(MOST_URING_ENTRIES * sizeof *submission->opcodes);
    }
    if (ring != NULL && ring->queue.entries != NULL) {
        submission->head = uring_head(&ring->queue);
        submission->count = read_waiting_opcodes(&ring->queue, submission->opcodes, wanted);
    } else if (!enters_by_index(task)) {
        int tid = task->tracee.tid;
        int descriptor = (int)task->syscall.arguments[ENTER_DESCRIPTOR];
        submission->is_polled = is_polled_uring(tid, descriptor);
        submission->count =
            read_described_opcodes(tid, descriptor, &session->context.names, submission->opcodes, wanted);
    }
}

void watch_urings_before_syscall(struct session *session, struct task *task) {
    const struct syscall *syscall = &task->syscall;
    const struct name *name = name_of(&session->context.names, syscall_table_of(syscall->abi), syscall->number);
    if (syscall->number == NR_URING_ENTER) {
        before_uring_enter(session, task);
    } else if (name != NULL && name_is(name, "close")) {
        forget_uring(session, task->tracee.pid, (int)syscall->arguments[0]);
    }
}

static void after_setup(struct session *session, const struct task *task, int descriptor) {
    struct uring_parameters parameters;
    if (peek(task->tracee.tid, task->syscall.arguments[SETUP_PARAMETERS], &parameters, sizeof parameters)) {
        forget_uring(session, task->tracee.pid, descriptor);
        add_uring(session, task, descriptor, &parameters);
    }
}

static void after_register(const struct session *session, const struct task *task) {
    struct {
        u32 index;
        u32 reserved;
        u64 descriptor;
    } update;
    const word *arguments = task->syscall.arguments;
    if ((u32)arguments[REGISTER_OPERATION] != REGISTER_RING_DESCRIPTORS ||
        !peek(task->tracee.tid, arguments[REGISTER_ARGUMENT], &update, sizeof update)) {
        return;
    }
    struct uring *ring = find_by_descriptor(session, task->tracee.pid, (int)update.descriptor);
    if (ring != NULL) {
        ring->registered_by = task->tracee.tid;
        ring->registered_as = (int)update.index;
    }
}

static void after_enter(struct session *session, struct task *task, i64 submitted) {
    struct submission *submission = &task->syscall.submission;
    if (submission->is_polled || (u32)task->syscall.arguments[ENTER_TO_SUBMIT] == 0) {
        return;
    }
    /* If our ring's head has not moved as far, the descriptor now means another ring. */
    const struct uring *ring = find_entered(session, task);
    if (ring != NULL && ring->queue.entries != NULL && uring_head(&ring->queue) - submission->head < submitted) {
        submission->count = 0;
    }
    struct record record = {.pid = task->tracee.pid, .tid = task->tracee.tid, .time = task->syscall.start_time};
    for (i64 i = 0; i < submitted; i++) {
        record.uring.opcode = UNKNOWN_OPCODE;
        if (i < submission->count) {
            record.uring.opcode = submission->opcodes[i];
        }
        record_operation(session, task->space, record);
    }
}

void watch_urings_after_syscall(struct session *session, struct task *task, i64 result) {
    if (task->syscall.number == NR_URING_SETUP && result >= 0) {
        after_setup(session, task, (int)result);
    } else if (task->syscall.number == NR_URING_REGISTER && result > 0) {
        after_register(session, task);
    } else if (task->syscall.number == NR_URING_ENTER) {
        after_enter(session, task, result);
    }
}
