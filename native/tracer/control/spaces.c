#include "tracer/control/spaces.h"

#include <elf.h>
#include <sched.h>
#include <stdlib.h>

#include "tracer/base/memory.h"
#include "tracer/control/identity.h"
#include "tracer/control/recording.h"
#include "tracer/control/uring.h"
#include "tracer/target/proc.h"
#include "tracer/target/remote.h"

void join_space(struct task *task, struct space *space) {
    task->space = space;
    space->users++;
}

void enter_new_space(struct task *task) {
    struct space *space = allocate(sizeof *space);
    space->program = describe_program(task->tracee.pid);
    join_space(task, space);

    struct registers registers;
    read_registers(task->tracee.tid, &registers);
    task->stack_top = stack_pointer(&registers);
    task->thread_pointer = 0;
    task->shares_thread_pointer = false;
}

void hook_space(struct session *session, struct task *task, const int *tids, size_t tid_count) {
    struct space *space = task->space;
    struct install_request request = {.tracee = &task->tracee, .tids = tids, .tid_count = tid_count};
    space->hook = install_hook(&session->patcher, &request);
    if (!is_hooked(space)) {
        return;
    }
    join_region(session, space);
    if (session->context.settings.watches_syscalls) {
        space->syscall_gate = auxv_value(task->tracee.tid, AT_SYSINFO);
    }
}

static void end_space(struct session *session, struct space *space) {
    if (space->hook.slot != 0) {
        struct slot_owner owner = {.program = &space->program, .pid = space->program.pid};
        if (space->is_blurred) {
            owner.pid = 0;
        }
        harvest_slot(&session->harvest, space->hook.region, space->hook.slot, owner);
    }
    if (is_hooked(space)) {
        leave_region(session, space->hook.region);
    }
    free(space);
}

void leave_space(struct session *session, struct task *task) {
    struct space *space = task->space;
    if (space == NULL) {
        return;
    }
    if (task->tracee.tid == task->tracee.pid) {
        forget_urings_of(session, task->tracee.pid);
    }
    if (task->slot != 0) {
        struct slot_owner owner = {.program = &space->program, .pid = task->tracee.pid, .tid = task->tracee.tid};
        harvest_slot(&session->harvest, space->hook.region, task->slot, owner);
    }
    task->space = NULL;
    task->slot = 0;
    space->users--;
    if (space->users == 0) {
        end_space(session, space);
    }
}

/* The child has a copy of the hook, and shares the arena. */
static void fork_space(struct session *session, struct space *original, struct task *child) {
    struct space *space = allocate(sizeof *space);
    *space = *original;
    space->users = 0;
    space->program.pid = child->tracee.pid;
    space->is_threaded = false;
    space->is_blurred = false;
    join_space(child, space);
    if (space->hook.trouble.problem != PROBLEM_NONE) {
        report_trouble(session, space, space->hook.trouble);
    }
    if (!is_hooked(space)) {
        return;
    }
    join_region(session, space);
    space->hook.slot = assign_counter_slot(space->hook.region, 0, space->program.pid, 0);
    /* A child that is not dumpable cannot be written to, so it goes on under its parent's number. */
    if (!renumber_space(child->tracee.tid, &space->hook.placement, space->hook.slot)) {
        leave_space(session, child);
        join_space(child, original);
        blur_space(original);
    }
}

/* The kind of event is only a last resort: it goes by the exit signal, not by what is shared. */
static u64 clone_flags_of(int tid, const struct registers *registers, int event) {
    if (is_in_syscall(registers, KNOWN_CLONE)) {
        return first_syscall_argument(registers);
    }
    u64 flags = 0;
    if (is_in_syscall(registers, KNOWN_CLONE3) && peek(tid, first_syscall_argument(registers), &flags, sizeof flags)) {
        return flags;
    }
    if (event == PTRACE_EVENT_FORK) {
        return 0;
    }
    if (event == PTRACE_EVENT_VFORK) {
        return CLONE_VM | CLONE_VFORK;
    }
    return CLONE_VM | CLONE_THREAD;
}

/* A fork's or a vfork's child goes on with its parent's thread pointer and stack. */
static void identify_successor(struct task *parent, struct task *child, word parents_pointer) {
    parent->thread_pointer = parents_pointer;
    child->shares_thread_pointer = parent->shares_thread_pointer;
    publish_identity(child, parents_pointer, parent->stack_top);
}

static void identify_sibling(struct task *parent, struct task *child, word parents_pointer) {
    struct registers registers;
    read_registers(child->tracee.tid, &registers);
    word own_pointer = thread_pointer_of(child->tracee.tid, &registers);
    if (own_pointer == parents_pointer) {
        parent->shares_thread_pointer = true;
        child->shares_thread_pointer = true;
    }
    publish_identity(parent, parents_pointer, parent->stack_top);
    publish_identity(child, own_pointer, stack_pointer(&registers));
}

void adopt_child(struct session *session, struct task *parent, struct task *child, int event) {
    struct registers registers;
    word parents_pointer = parent->thread_pointer;
    if (read_registers(parent->tracee.tid, &registers)) {
        parents_pointer = thread_pointer_of(parent->tracee.tid, &registers);
    }
    u64 flags = clone_flags_of(parent->tracee.tid, &registers, event);
    if (flags & CLONE_THREAD) {
        child->tracee.pid = parent->tracee.pid;
    }
    if (flags & CLONE_VM) {
        join_space(child, parent->space);
    } else {
        fork_space(session, parent->space, child);
    }
    if (!is_hooked(child->space)) {
        return;
    }
    bool runs_alongside = (flags & CLONE_VM) && !(flags & CLONE_VFORK);
    child->space->is_threaded |= runs_alongside;
    give_slot_to_thread(child);
    if (runs_alongside) {
        identify_sibling(parent, child, parents_pointer);
    } else {
        identify_successor(parent, child, parents_pointer);
    }
}
