#include "tracer/hooking/identity.h"

#include <sched.h>
#include <stdlib.h>

#include "common/memory.h"
#include "tracer/target/proc.h"

/* Threads that share a pointer are a runtime's own, like Go's, with small stacks among its other data. */
enum { USUAL_STACK_DEPTH = 8 << 20, RUNTIME_STACK_DEPTH = 12 << 10 };

static bool tells_threads_apart(const struct space *space) {
    return space->hook.slot != 0 && !space->is_blurred;
}

static void publish_sole_thread(const struct task *task) {
    const struct space *space = task->space;
    u16 sole = 0;
    if (!space->is_threaded) {
        sole = (u16)task->slot;
    }
    STORE(space->hook.region->arena->slots[space->hook.slot].sole_thread, sole);
}

/* If the slots are used up, the thread counts in its address space's. */
static void give_slot_to_thread(struct task *task) {
    const struct space *space = task->space;
    if (tells_threads_apart(space)) {
        task->slot = assign_counter_slot(space->hook.region, space->hook.slot, task->tracee.pid, task->tracee.tid);
        publish_sole_thread(task);
    }
}

/* If another slot has this thread pointer or this stack, its thread has ended or sleeps in vfork. We may not have heard
 * of that yet, so the old slot is cleared here. */
static void take_identity_from_others(const struct task *task) {
    const struct installed_hook *hook = &task->space->hook;
    for (u32 number = 1; number < hook->region->slots_used; number++) {
        struct slot *other = &hook->region->arena->slots[number];
        if (other->space != hook->slot || number == task->slot) {
            continue;
        }
        if (other->thread_pointer == task->thread_pointer) {
            other->thread_pointer = 0;
        }
        /* Once a thread has no slot, the nearest stack may be a neighbour's. */
        if (other->stack_top == task->stack_top || task->slot == 0) {
            other->stack_top = 0;
        }
    }
}

static void write_slot(const struct task *task) {
    if (task->slot != 0) {
        struct slot *slot = &task->space->hook.region->arena->slots[task->slot];
        slot->thread_pointer = task->thread_pointer;
        slot->stack_top = task->stack_top;
        slot->stack_depth = USUAL_STACK_DEPTH;
        if (task->shares_thread_pointer && task->tracee.tid != task->tracee.pid) {
            slot->stack_depth = RUNTIME_STACK_DEPTH;
        }
        if (own_stack_top(slot->own_stack) != task->own_stack_top) {
            STORE(slot->own_stack, own_stack_of(task->own_stack_top, 0));
        }
    }
    publish_sole_thread(task);
}

/* Tell the hook that this thread pointer and this stack now identify the task. Either may be 0. */
static void publish_identity(struct task *task, word thread_pointer, word stack_top) {
    const struct space *space = task->space;
    task->thread_pointer = thread_pointer;
    if (task->shares_thread_pointer) {
        task->thread_pointer = 0;
    }
    task->stack_top = stack_top;
    if (!space->stacks_are_known) {
        task->stack_top = 0;
    }
    if (!tells_threads_apart(space)) {
        return;
    }
    take_identity_from_others(task);
    write_slot(task);
}

/* The libcs put a new thread's control block at the top of its stack. */
static word guess_own_stack_top(const struct task *task, word stack_pointer) {
    if (task->thread_pointer > stack_pointer && task->thread_pointer - stack_pointer < USUAL_STACK_DEPTH &&
        task->tracee.tid != task->tracee.pid) {
        return task->thread_pointer;
    }
    if (task->tracee.tid == task->tracee.pid) {
        return initial_stack_pointer(task->tracee.pid);
    }
    return 0;
}

static int by_thread_pointer(const void *first, const void *second) {
    word one = (*(struct task *const *)first)->thread_pointer;
    word other = (*(struct task *const *)second)->thread_pointer;
    return (one > other) - (one < other);
}

/* All the slots are new, so none needs clearing. A parent that sleeps in vfork gets its slot when it wakes. */
void identify_running_threads(const struct id_table *tasks, struct space *space) {
    if (!is_hooked(space)) {
        return;
    }
    struct task **running = allocate(space->users * sizeof(struct task *));
    size_t count = 0;
    FOR_EACH_TASK (task, tasks) {
        struct registers registers;
        if (task->space == space && is_held(task) && read_registers(task->tracee.tid, &registers)) {
            task->thread_pointer = thread_pointer_of(task->tracee.tid, &registers);
            task->own_stack_top = guess_own_stack_top(task, stack_pointer(&registers));
            task->stack_top = 0;
            running[count] = task;
            count++;
        }
    }
    space->is_threaded = count > 1;
    qsort(running, count, sizeof(struct task *), by_thread_pointer);
    for (size_t i = 1; i < count; i++) {
        if (running[i]->thread_pointer == running[i - 1]->thread_pointer) {
            running[i]->shares_thread_pointer = true;
            running[i - 1]->shares_thread_pointer = true;
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (running[i]->shares_thread_pointer) {
            running[i]->thread_pointer = 0;
        }
        give_slot_to_thread(running[i]);
        write_slot(running[i]);
    }
    free(running);
}

void blur_space(struct space *space) {
    struct slot *slots = space->hook.region->arena->slots;
    space->is_blurred = true;
    slots[space->hook.slot].sole_thread = 0;
    slots[space->hook.slot].pid = 0;
    for (u32 number = 1; number < space->hook.region->slots_used; number++) {
        if (slots[number].space == space->hook.slot) {
            slots[number].thread_pointer = 0;
            slots[number].stack_top = 0;
            slots[number].own_stack = 0;
        }
    }
}

void identify_first_thread(struct task *task) {
    struct registers registers;
    read_registers(task->tracee.tid, &registers);
    task->space->stacks_are_known = true;
    task->own_stack_top = stack_pointer(&registers);
    give_slot_to_thread(task);
    publish_identity(task, 0, task->own_stack_top);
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

void identify_child(struct task *parent, struct task *child, u64 clone_flags) {
    struct registers registers;
    word parents_pointer = parent->thread_pointer;
    if (read_registers(parent->tracee.tid, &registers)) {
        parents_pointer = thread_pointer_of(parent->tracee.tid, &registers);
    }
    bool runs_alongside = (clone_flags & CLONE_VM) && !(clone_flags & CLONE_VFORK);
    child->space->is_threaded |= runs_alongside;
    give_slot_to_thread(child);
    if (runs_alongside) {
        identify_sibling(parent, child, parents_pointer);
    } else {
        identify_successor(parent, child, parents_pointer);
    }
}

void identify_after_vfork(struct task *parent) {
    struct registers registers;
    if (!is_hooked(parent->space) || !read_registers(parent->tracee.tid, &registers)) {
        return;
    }
    /* It has no slot if it slept through the attach. */
    if (parent->slot == 0) {
        give_slot_to_thread(parent);
    }
    publish_identity(parent, thread_pointer_of(parent->tracee.tid, &registers), parent->stack_top);
}

void forget_identity(struct task *task) {
    task->slot = 0;
    task->thread_pointer = 0;
    task->shares_thread_pointer = false;
}
