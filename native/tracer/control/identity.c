#include "tracer/control/identity.h"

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

void give_slot_to_thread(struct task *task) {
    const struct space *space = task->space;
    if (tells_threads_apart(space)) {
        task->slot = assign_counter_slot(space->hook.region, space->hook.slot, task->tracee.pid, task->tracee.tid);
        publish_sole_thread(task);
    }
}

/* Another thread with the same marks has ended, though we may not have heard yet, or sleeps in vfork. */
static void take_marks_from_others(const struct task *task) {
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

void publish_identity(struct task *task, word thread_pointer, word stack_top) {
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
    take_marks_from_others(task);
    if (task->slot != 0) {
        struct slot *slot = &space->hook.region->arena->slots[task->slot];
        slot->thread_pointer = task->thread_pointer;
        slot->stack_top = task->stack_top;
        slot->stack_depth = USUAL_STACK_DEPTH;
        if (task->shares_thread_pointer && task->tracee.tid != task->tracee.pid) {
            slot->stack_depth = RUNTIME_STACK_DEPTH;
        }
    }
    publish_sole_thread(task);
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
        }
    }
}
