#include "tracer/hooking/spaces.h"

#include <stdlib.h>

#include "tracer/counting/events.h"
#include "tracer/hooking/evict.h"
#include "tracer/hooking/identity.h"
#include "tracer/patch/removal.h"
#include "tracer/process/freeze.h"
#include "tracer/process/spaces.h"
#include "tracer/process/untraced.h"
#include "tracer/target/proc.h"
#include "tracer/target/time_namespace.h"

static struct slot *slot_of_space(const struct space *space) {
    return &space->hook.region->arena->slots[space->hook.slot];
}

/* Tell the hook those facts about its process that can change without a stop. Only a log needs the clock's offset. */
static void update_circumstances(const struct session *session, const struct task *task) {
    if (has_mode(&session->context, MODES_THAT_WRAP)) {
        slot_of_space(task->space)->must_not_spin = is_real_time(task->tracee.tid);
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
}

void check_hook_of(struct session *session, const struct task *task) {
    struct space *space = task->space;
    if (is_hooked(space) && !space->is_overwritten &&
        check_hook(task->tracee.tid, &space->hook.placement) == HOOK_IS_OVERWRITTEN) {
        space->is_overwritten = true;
        space->hook.must_keep_thunks = true; /* whoever did it may have kept our jump, to go on to the real function */
        report_problem(session, space, PROBLEM_OVERWRITTEN);
    }
}

void check_all_hooks(struct session *session) {
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->tracee.tid == task->tracee.pid && !is_exiting(task) && is_hooked(task->space)) {
            check_hook_of(session, task);
            update_circumstances(session, task);
        }
    }
}

static void inherit_from_parent(struct slot *child, const struct slot *parent) {
    child->clock_offset = parent->clock_offset;
    child->loads_seen = LOAD(parent->loads_seen);
    child->view = parent->view;
}

void adopt_forked_hook(struct session *session, struct task *child, struct space *original) {
    struct space *space = child->space;
    space->is_threaded = false;
    space->is_blurred = false;
    space->is_overwritten = false;
    space->has_had_handler_on_hook = false;
    if (space->hook.trouble.problem != PROBLEM_NONE && child->intent != INTENT_ATTACH) {
        report_trouble(session, space, space->hook.trouble);
    }
    if (!is_hooked(space)) {
        return;
    }
    join_region(session, space);
    space->hook.slot = assign_counter_slot(space->hook.region, 0, space->program.pid, 0);
    inherit_from_parent(slot_of_space(space), slot_of_space(original));
    if (has_mode(&session->context, MODES_THAT_UNWIND)) {
        struct walk_slot *walk_slots = space->hook.region->arena->walk_slots;
        walk_slots[space->hook.slot] = walk_slots[original->hook.slot];
    }
    update_circumstances(session, child);
    /* A child that is not dumpable cannot be written to, so it goes on under its parent's number. */
    if (!renumber_space(child->tracee.tid, &space->hook)) {
        leave_space(session, child);
        join_space(child, original);
        blur_space(original);
    }
}

static void evict_all(struct session *session) {
    FOR_EACH_TASK (task, &session->tasks) {
        if (!must_stay_stopped(task) || !is_hooked(task->space)) {
            continue;
        }
        if (is_held(task)) {
            evict_for_detach(session, task);
        } else if (!is_at_rest(session, task)) {
            task->space->hook.must_keep_thunks = true;
        }
    }
}

static void restore_space(struct session *session, struct task *task) {
    struct space *space = task->space;
    struct thread_list threads = list_held_threads(&session->tasks, space);
    check_hook_of(session, task);
    if (has_untraced_thread(&session->tasks, task->tracee.pid) || has_untraced_sharer(&session->tasks, task)) {
        space->hook.must_keep_thunks = true;
    }
    enum problem problem = remove_hook(&session->patcher, &task->tracee, &space->hook, threads);
    if (problem != PROBLEM_NONE && !has_begun_to_end(task->tracee.tid)) {
        space->hook.region->outlives_trace = true;
        report_problem(session, space, problem);
    }
    space->is_restored = true;
    free((void *)threads.tids);
}

/* Each space is restored through a stopped thread if it has one, because only that can be made to unmap the hook. */
static void restore_all(struct session *session, bool only_through_held) {
    FOR_EACH_TASK (task, &session->tasks) {
        bool can_serve = is_held(task) || (!only_through_held && !is_exiting(task));
        if (must_stay_stopped(task) && can_serve && is_hooked(task->space) && !task->space->is_restored) {
            restore_space(session, task);
        }
    }
}

void unhook_chosen_tasks(struct session *session) {
    evict_all(session);
    restore_all(session, true);
    restore_all(session, false);
}
