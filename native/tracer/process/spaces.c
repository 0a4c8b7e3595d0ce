#include "tracer/process/spaces.h"

#include <elf.h>
#include <sched.h>
#include <stdlib.h>

#include "common/memory.h"
#include "tracer/counting/accounts.h"
#include "tracer/counting/events.h"
#include "tracer/hooking/identity.h"
#include "tracer/target/proc.h"
#include "tracer/target/remote.h"
#include "tracer/target/time_namespace.h"
#include "tracer/uring/feature.h"

void join_space(struct task *task, struct space *space) {
    task->space = space;
    space->users++;
}

void enter_new_space(struct task *task) {
    struct space *space = allocate(sizeof *space);
    space->program = describe_program(task->tracee.pid);
    start_metering(space);
    join_space(task, space);

    struct registers registers;
    read_registers(task->tracee.tid, &registers);
    space->abi = registers.abi;
    task->stack_top = stack_pointer(&registers);
    task->own_stack_top = task->stack_top;
    task->thread_pointer = 0;
    task->shares_thread_pointer = false;
}

static struct slot *slot_of_space(const struct space *space) {
    return &space->hook.region->arena->slots[space->hook.slot];
}

/* What the hook needs to know of its process, and can change without a stop. Only a log has times. */
static void update_circumstances(const struct session *session, const struct task *task) {
    if (has_mode(&session->context, MODES_THAT_WRAP)) {
        slot_of_space(task->space)->must_not_spin = has_real_time_limit(task->tracee.tid);
    }
    i64 offset = 0;
    if (session->log != NULL && find_clock_offset(task->tracee.tid, &offset)) {
        slot_of_space(task->space)->clock_offset = offset;
    }
}

void hook_space(struct session *session, struct task *task, struct thread_list threads, bool can_try_again) {
    struct space *space = task->space;
    struct install_request request = {
        .tracee = &task->tracee, .pid = space->program.pid, .threads = threads, .can_try_again = can_try_again};
    struct registers registers;
    if (read_registers(task->tracee.tid, &registers)) {
        space->abi = registers.abi; /* an attach makes the space before the task has stopped */
    }
    space->hook = install_hook(&session->patcher, &request);
    if (!is_hooked(space)) {
        return;
    }
    join_region(session, space);
    update_circumstances(session, task);
    if (session->context.settings.watches_syscalls) {
        space->syscall_gate = auxv_value(task->tracee.tid, AT_SYSINFO);
    }
}

void check_space(struct session *session, const struct task *task) {
    struct space *space = task->space;
    if (is_hooked(space) && !space->is_overwritten &&
        check_hook(task->tracee.tid, &space->hook.placement) == HOOK_IS_OVERWRITTEN) {
        space->is_overwritten = true;
        space->hook.must_keep_thunks = true; /* whoever did it may have kept our jump, to go on to the real function */
        report_problem(session, space, PROBLEM_OVERWRITTEN);
    }
}

void check_spaces(struct session *session) {
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->tracee.tid == task->tracee.pid && !task->is_exiting && is_hooked(task->space)) {
            check_space(session, task);
            update_circumstances(session, task);
        }
    }
}

static void end_space(struct session *session, struct space *space) {
    close_accounts_of_space(session, space);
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
    close_accounts_of_task(session, task);
    task->space = NULL;
    task->slot = 0;
    space->users--;
    if (space->users == 0) {
        end_space(session, space);
    }
}

static void inherit_from_parent(struct slot *child, const struct slot *parent) {
    child->clock_offset = parent->clock_offset;
    child->loads_seen = LOAD(parent->loads_seen);
    child->view = parent->view;
}

/* The child has a copy of the hook, and shares the arena. */
static void fork_space(struct session *session, struct space *original, struct task *child) {
    struct space *space = allocate(sizeof *space);
    *space = *original;
    space->users = 0;
    space->cpu_seen = 0;
    space->program.pid = child->tracee.pid;
    space->is_threaded = false;
    space->is_blurred = false;
    space->is_overwritten = false;
    space->has_had_handler_on_hook = false;
    join_space(child, space);
    if (space->hook.trouble.problem != PROBLEM_NONE && !child->is_joining) {
        report_trouble(session, space, space->hook.trouble);
    }
    if (!is_hooked(space)) {
        return;
    }
    join_region(session, space);
    space->hook.slot = assign_counter_slot(space->hook.region, 0, space->program.pid, 0);
    inherit_from_parent(slot_of_space(space), slot_of_space(original));
    update_circumstances(session, child);
    /* A child that is not dumpable cannot be written to, so it goes on under its parent's number. */
    if (!renumber_space(child->tracee.tid, &space->hook)) {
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

bool is_in_vfork(const struct task *parent, int event) {
    struct registers registers;
    return read_registers(parent->tracee.tid, &registers) &&
           (clone_flags_of(parent->tracee.tid, &registers, event) & (CLONE_VM | CLONE_VFORK | CLONE_THREAD)) ==
               (CLONE_VM | CLONE_VFORK);
}

/* A fork's or a vfork's child goes on with its parent's thread pointer and stack. */
static void identify_successor(struct task *parent, struct task *child, word parents_pointer) {
    parent->thread_pointer = parents_pointer;
    child->shares_thread_pointer = parent->shares_thread_pointer;
    child->own_stack_top = parent->own_stack_top;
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
    child->own_stack_top = stack_pointer(&registers);
    publish_identity(parent, parents_pointer, parent->stack_top);
    publish_identity(child, own_pointer, stack_pointer(&registers));
}

void wake_from_vfork(struct task *task) {
    struct registers registers;
    task->vfork_child = 0;
    if (!is_hooked(task->space) || !read_registers(task->tracee.tid, &registers)) {
        return;
    }
    /* It has none if it slept through the attach. */
    if (task->slot == 0) {
        give_slot_to_thread(task);
    }
    publish_identity(task, thread_pointer_of(task->tracee.tid, &registers), task->stack_top);
}

void adopt_child(struct session *session, struct task *parent, struct task *child, int event) {
    struct registers registers;
    word parents_pointer = parent->thread_pointer;
    if (read_registers(parent->tracee.tid, &registers)) {
        parents_pointer = thread_pointer_of(parent->tracee.tid, &registers);
    }
    child->must_rest = parent->must_rest;
    child->is_joining = parent->is_joining;
    child->wants_no_new_privs = parent->wants_no_new_privs;
    child->tracee.has_inherited_our_filters = parent->tracee.has_inherited_our_filters;
    u64 flags = clone_flags_of(parent->tracee.tid, &registers, event);
    if (flags & CLONE_VFORK) {
        parent->vfork_child = child->tracee.tid;
    }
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
