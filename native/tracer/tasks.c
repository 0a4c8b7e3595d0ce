/* The traced threads and their address spaces, and how the hook tells them apart. */
#include "tracer.h"

#include <sched.h>

struct task *tasks;
static struct task *buckets[4096];

struct task *find_task(int tid) {
    struct task *task = buckets[tid % COUNT(buckets)];
    while (task && task->tid != tid) task = task->bucket;
    return task;
}

struct task *add_task(int tid) {
    struct task *task = allocate(sizeof *task), **bucket = &buckets[tid % COUNT(buckets)];
    *task = (struct task){.tid = tid, .pid = tid, .since = now(), .next = tasks, .bucket = *bucket};
    if (tasks) tasks->previous = task;
    return tasks = *bucket = task;
}

void leave_space(struct task *task) {
    struct space *space = task->space;
    if (!space) return;
    if (options.all && task->tid == task->pid) drop_rings(task->pid, -1);
    if (task->slot) harvest_slot(space, task->slot, task->pid, task->tid);
    task->space = NULL, task->slot = 0;
    if (--space->users) return;
    if (space->slot) harvest_slot(space, space->slot, space->blurred ? 0 : space->pid, 0);
    if (space->region) release_region(space->region);
    free(space);
}

void remove_task(struct task *task) {
    end_syscall(task, false, 0);
    leave_space(task);
    struct task **link = &buckets[task->tid % COUNT(buckets)];
    while (*link != task) link = &(*link)->bucket;
    *link = task->bucket;
    *(task->previous ? &task->previous->next : &tasks) = task->next;
    if (task->next) task->next->previous = task->previous;
    free(task->call.opcodes);
    free(task);
}

void report_problem(const struct space *space, const char *problem, int error) {
    char name[2 * sizeof space->name + 1];
    tell("problem %d %s %d %s", space->pid, problem, error, hex_of(space->name, sizeof space->name, name));
}

/* For a task that has just been attached to, or has run a new program. */
void new_space(struct task *task) {
    registers r = {0};
    struct space *space = task->space = allocate(sizeof *space);
    *space = (struct space){.users = 1, .pid = task->pid, .abi = get_registers(task->tid, &r)};
    if (space->abi < 0) space->abi = NATIVE;
    char *name = proc_text(task->pid, "comm", NULL);
    if (name) memcpy(space->name, name, strnlen(strsep(&(char *){name}, "\n"), sizeof space->name));
    free(name);
    task->stack = SP(r), task->thread_pointer = 0, task->shares_pointer = false;
}

void seat_space(struct space *space, struct region *region) {
    space->region = region;
    if (!region->users++) /* a timeline takes only UTF-8 */
        for (size_t i = 0; i < sizeof space->name; i++) region->name[i] = space->name[i] & 128 ? '?' : space->name[i];
    space->slot = take_slot(region, 0, space->pid, 0);
}

/* Without a slot of its own, a thread counts in its space's. */
void seat(struct task *task) {
    struct space *space = task->space;
    if (!space->slot || space->blurred) return;
    task->slot = take_slot(space->region, space->slot, task->pid, task->tid);
    STORE(space->region->arena->who[space->slot].sole, space->threaded ? 0 : task->slot);
}

/* Another thread with the same marks has ended, though we may not have heard yet, or sleeps in vfork. */
void claim(struct task *task, word thread_pointer, word stack) {
    struct space *space = task->space;
    task->thread_pointer = thread_pointer = task->shares_pointer ? 0 : thread_pointer;
    task->stack = stack = space->stacks_known ? stack : 0;
    if (!space->slot || space->blurred) return;
    struct who *who = space->region->arena->who;
    for (u32 slot = 1; slot < space->region->slots_used; slot++) {
        if (who[slot].space != space->slot) continue;
        if (slot == task->slot || who[slot].thread_pointer == thread_pointer)
            who[slot].thread_pointer = slot == task->slot ? thread_pointer : 0;
        /* Once a thread has no slot, the nearest stack may be a neighbour's. */
        if (slot == task->slot || who[slot].stack == stack || !task->slot)
            who[slot].stack = slot == task->slot ? stack : 0;
    }
    /* Threads that share a pointer are a runtime's own, like Go's, with small stacks among its other data. */
    if (task->slot) who[task->slot].depth = task->shares_pointer && task->tid != task->pid ? 12 << 10 : 8 << 20;
    STORE(who[space->slot].sole, space->threaded ? 0 : task->slot);
}

/* Two processes now carry one space's number, so none of their calls can be told apart. */
static void blur(struct space *space) {
    struct who *who = space->region->arena->who;
    space->blurred = true;
    who[space->slot].sole = who[space->slot].pid = 0;
    for (u32 slot = 1; slot < space->region->slots_used; slot++)
        if (who[slot].space == space->slot) who[slot].thread_pointer = who[slot].stack = 0;
}

static void fork_space(struct task *parent, struct task *child) {
    struct space *old = parent->space, *space = child->space = allocate(sizeof *space);
    *space = *old;
    space->users = 1, space->pid = child->pid, space->threaded = space->blurred = false;
    if (old->region) seat_space(space, old->region);
    if (old->problem) report_problem(space, old->problem, old->error);
    u64 number = space->slot;
    if (!old->code || poke(child->tid, old->code + offsetof(struct config, space), &number, sizeof number)) return;
    leave_space(child); /* it is not dumpable */
    child->space = old, old->users++;
    blur(old);
}

/* Both are stopped. */
void adopt(struct task *parent, struct task *child, int event) {
    registers theirs = {0}, its = {0};
    int abi = get_registers(parent->tid, &theirs);
    u64 flags = clone_flags(parent->tid, &theirs, abi, event);
    if (flags & CLONE_THREAD) child->pid = parent->pid;
    if (flags & CLONE_VM) child->space = parent->space, child->space->users++;
    else fork_space(parent, child);
    if (!child->space->code) return;
    word pointer = abi < 0 ? parent->thread_pointer : thread_pointer_of(parent->tid, &theirs, abi);
    bool alongside = (flags & (CLONE_VM | CLONE_VFORK)) == CLONE_VM;
    child->space->threaded |= alongside;
    seat(child);
    if (!alongside) {
        parent->thread_pointer = pointer;
        child->shares_pointer = parent->shares_pointer;
        claim(child, pointer, parent->stack);
        return;
    }
    word own = thread_pointer_of(child->tid, &its, get_registers(child->tid, &its));
    if (own == pointer) parent->shares_pointer = child->shares_pointer = true;
    claim(parent, pointer, parent->stack);
    claim(child, own, SP(its));
}
