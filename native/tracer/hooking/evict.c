#include "tracer/hooking/evict.h"

#include "protocol/capture.h"
#include "tracer/counting/events.h"
#include "tracer/hooking/faults.h"
#include "tracer/hooking/postpone.h"
#include "tracer/target/frames.h"
#include "tracer/target/proc.h"

/* A longer getrandom might never end if each signal made it start again. */
enum { LONGEST_RESTARTED_GETRANDOM = 1 << 14 };

static bool has_happened(const struct position *position, enum progress progress) {
    return progress == PROGRESS_DONE || (progress == PROGRESS_DECIDING && has_swap_happened(&position->stopped));
}

static bool has_returned(const struct position *position) {
    return position->progress.stage == STAGE_RETURNED;
}

/* NULL if the progress names none. The program can write anything there. */
static struct counter *counter_of(const struct region *region, const struct call_progress *progress) {
    if (progress->counter == 0 || progress->counter % sizeof(u64) != 0 ||
        progress->counter > region->size - sizeof(struct counter)) {
        return NULL;
    }
    return (struct counter *)((u8 *)region->arena + progress->counter);
}

static void finish_logging(struct session *session, const struct task *task, const struct position *position) {
    struct ring *ring = &task->space->hook.region->arena->ring;
    struct reservation reservation = position->frame.reservation;
    if (!has_happened(position, reservation.progress) || is_voided(ring, reservation.position)) {
        log_event(session, task->space, position->frame.record);
        return;
    }
    /* A place is reused only after its record is committed. So if it has a later ticket, our record is committed. */
    u32 present = LOAD(ring->records[reservation.position % RING_SIZE].ticket);
    if ((i32)(ticket_for(reservation.position) - present) > 0) {
        ring_commit(ring, reservation.position, &position->frame.record);
    }
}

/* Do what the hook had left to do for a call that has returned. */
static void finish_accounts(struct session *session, const struct task *task, const struct position *position) {
    const struct call_progress *progress = &position->progress;
    struct counter *counter = counter_of(task->space->hook.region, progress);
    if (counter == NULL || !position->has_frame) {
        return;
    }
    if (!has_happened(position, progress->call_counted)) {
        __atomic_add_fetch(&counter->calls, 1, __ATOMIC_RELAXED);
    }
    if (progress->fell_back && !has_happened(position, progress->fallback_counted)) {
        __atomic_add_fetch(&counter->fell_back, 1, __ATOMIC_RELAXED);
    }
    if (session->log != NULL) {
        finish_logging(session, task, position);
    }
}

/* For a call that the hook counts before it is made: the counter that has counted it, or NULL if none has yet. */
static struct counter *counted_in(const struct task *task, const struct position *position) {
    struct region *region = task->space->hook.region;
    if (position->exit->kind == EXIT_KIND_COUNTED_QUICKLY && (region->mode & MODE_CALLER)) {
        struct entry *entry = quick_entry_of(region->arena, task->slot);
        if (entry == NULL) {
            return NULL;
        }
        return &entry->counter;
    }
    if (position->exit->kind == EXIT_KIND_COUNTED_QUICKLY) {
        u32 clock = (u32)function_argument(task->tracee.tid, &position->registers, 0);
        return &region->arena->counters[task->slot][counter_index(FUNCTION_CLOCK_GETTIME, clock)];
    }
    if (has_happened(position, position->progress.call_counted)) {
        return counter_of(region, &position->progress);
    }
    return NULL;
}

/* The thread goes on at the syscall, past the trampoline that would have counted it. */
static void count_fallback(struct session *session, const struct task *task, const struct position *position) {
    if (has_mode(&session->context, MODES_THAT_WRAP) || has_happened(position, position->progress.fallback_counted)) {
        return;
    }
    const struct registers *registers = &position->registers;
    u32 function = function_of_syscall(layout_of(&task->space->hook.placement), upcoming_syscall_number(registers));
    if (function < FUNCTION_COUNT && has_bit(session->context.settings.watched, function)) {
        struct count_key key = key_of_call(KIND_VDSO, function, (i32)first_syscall_argument(registers));
        key.abi = task->space->abi;
        key.executable = task->space->executable;
        key.pid = task->tracee.pid;
        key.tid = task->tracee.tid;
        tally_add(&session->harvest.tally, key, 0, 1);
    }
}

static bool is_at_site(const struct position *position) {
    return position->exit->kind == EXIT_KIND_BEFORE_SITE_HOOK || position->exit->kind == EXIT_KIND_AFTER_SITE_HOOK;
}

static bool is_in_getrandom(const struct position *position) {
    return position->is_calling && position->exit->function == FUNCTION_GETRANDOM;
}

static void take_back_getrandom(const struct task *task, const struct position *position) {
    if (is_in_getrandom(position)) {
        wipe_random_state(task->tracee.tid, &position->registers);
    }
}

static word getrandom_argument(const struct task *task, const struct position *position, u32 index) {
    if (!is_in_getrandom(position)) {
        return 0;
    }
    return function_argument(task->tracee.tid, &position->registers, index);
}

static bool is_long_call(const struct task *task, const struct position *position) {
    return getrandom_argument(task, position, GETRANDOM_LENGTH) > LONGEST_RESTARTED_GETRANDOM;
}

/* getrandom marks its state as in use. If a later kernel's state has another size, we cannot clear that mark. */
static bool has_unknown_state(const struct task *task, const struct position *position) {
    return getrandom_argument(task, position, GETRANDOM_LENGTH) != 0 &&
           getrandom_argument(task, position, GETRANDOM_STATE_LENGTH) != GETRANDOM_STATE_SIZE;
}

static void drop_walk_request(struct session *session, const struct task *task, const struct position *position) {
    if (position->has_frame && position->progress.stage == STAGE_REQUESTING &&
        has_mode(&session->context, MODES_THAT_UNWIND)) {
        abandon_request(&session->rule_server, task->space->hook.region, &position->frame);
    }
}

static void evict(struct session *session, struct task *task, const struct position *position) {
    struct registers registers = position->registers;
    if (has_returned(position)) {
        /* Once the hook has done its work, the result is among the registers that the trampoline restores. */
        if (position->has_frame) {
            set_register_value(&registers, 0, position->frame.record.result);
        }
        emulate_return(task->tracee.tid, &registers);
        leave_hook(task->tracee.tid, position, registers);
        finish_accounts(session, task, position);
        return;
    }
    leave_hook(task->tracee.tid, position, registers);
    take_back_getrandom(task, position);
    drop_walk_request(session, task, position);
    struct counter *counter = counted_in(task, position);
    if (is_at_site(position)) {
        count_fallback(session, task, position);
    } else if (counter != NULL && counter->calls > 0) {
        /* It counts again when it starts again. */
        __atomic_sub_fetch(&counter->calls, 1, __ATOMIC_RELAXED);
    }
}

/* The handler runs on top of the hook, and may never return to it. */
static void leave_under_handler(struct session *session, struct task *task, const struct position *position) {
    struct space *space = task->space;
    space->hook.must_keep_thunks = true;
    void_marks(task->tracee.tid, &space->hook.placement, position);
    space->hook.placement.may_have_stale_marks |= position->anchors.count == 0;
    if (!space->has_had_handler_on_hook) {
        space->has_had_handler_on_hook = true;
        report_problem(session, space, PROBLEM_HANDLER_ON_HOOK);
    }
}

static void call_without_hook(struct session *session, struct task *task, const struct position *position) {
    const struct placement *placement = &task->space->hook.placement;
    struct registers registers = position->registers;
    set_program_counter(&registers, address_of_real(placement, position->exit->function));
    leave_hook(task->tracee.tid, position, registers);
    take_back_getrandom(task, position);
    drop_walk_request(session, task, position);
    if (counted_in(task, position) == NULL) {
        open_call(session, task, position);
    }
}

static enum signals_fate evict_for_fault(struct session *session, struct task *task, const struct position *position) {
    /* Without the hook the call would give the true time. So it starts again when the program's handler has returned.
     */
    if (has_mode(&session->context, MODE_WARP)) {
        evict(session, task, position);
        return SIGNAL_IS_DELIVERED;
    }
    enum exit_kind kind = position->exit->kind;
    if ((kind == EXIT_KIND_BEFORE_HOOK || kind == EXIT_KIND_AFTER_HOOK) && !has_returned(position)) {
        call_without_hook(session, task, position);
        return SIGNAL_IS_DROPPED;
    }
    evict(session, task, position);
    if (has_returned(position) || is_at_site(position)) {
        return SIGNAL_IS_DROPPED;
    }
    return SIGNAL_IS_DELIVERED; /* one of the vDSO's own instructions has faulted, in its thunk */
}

/* A program that steps through itself would start the call again for ever. */
static bool is_stepping(const struct task *task) {
    siginfo_t info;
    return signal_of(task->tracee.status) == SIGTRAP && ptrace(PTRACE_GETSIGINFO, task->tracee.tid, 0, &info) == 0 &&
           info.si_code == TRAP_TRACE;
}

static enum signals_fate pass_on_trap(struct task *task, const struct position *position) {
    if (is_on_hook_stack(task, &position->stopped)) {
        return SIGNAL_IS_DROPPED;
    }
    task->space->hook.must_keep_thunks = true;
    task->space->hook.placement.may_have_stale_marks = true;
    return SIGNAL_IS_DELIVERED;
}

/* For a thread that cannot be taken out. A fault cannot be postponed, since the thread would never get past it. */
static enum signals_fate signal_inside_hook(struct session *session, struct task *task,
                                            const struct position *position) {
    if (is_on_hook_stack(task, &position->stopped) && !is_stopped_by_fault(task)) {
        postpone_signal(task);
        return SIGNAL_IS_POSTPONED;
    }
    leave_under_handler(session, task, position);
    return SIGNAL_IS_DELIVERED;
}

enum signals_fate evict_for_signal(struct session *session, struct task *task) {
    if (!is_hooked(task->space)) {
        return SIGNAL_IS_DELIVERED;
    }
    struct installed_hook *hook = &task->space->hook;
    struct position position;
    find_position(task->tracee.tid, &hook->placement, &position);
    if (position.whereabouts == WHEREABOUTS_INSIDE && is_stopped_by_fault(task)) {
        return evict_for_fault(session, task, &position);
    }
    /* Without a handler the call goes on, or ends with its thread, and is logged at the exit. */
    if (position.whereabouts == WHEREABOUTS_OUTSIDE ||
        !catches_signal(task->tracee.tid, signal_of(task->tracee.status))) {
        return SIGNAL_IS_DELIVERED;
    }
    if (is_stepping(task)) {
        return pass_on_trap(task, &position);
    }
    if (position.whereabouts == WHEREABOUTS_UNCLEAR || has_unknown_state(task, &position)) {
        return signal_inside_hook(session, task, &position);
    }
    evict(session, task, &position);
    if (is_long_call(task, &position) || is_bypassing_hook(task, &position)) {
        defer_call(session, task, &position);
    }
    return SIGNAL_IS_DELIVERED;
}

void evict_for_detach(struct session *session, struct task *task) {
    struct position position;
    find_position(task->tracee.tid, &task->space->hook.placement, &position);
    if (position.whereabouts == WHEREABOUTS_INSIDE) {
        evict(session, task, &position);
    } else if (position.whereabouts == WHEREABOUTS_UNCLEAR) {
        task->space->hook.must_keep_thunks = true;
    }
}

void settle_last_call(struct session *session, struct task *task) {
    if (!is_hooked(task->space) || !has_mode(&session->context, MODES_THAT_WRAP)) {
        return;
    }
    struct position position;
    find_position(task->tracee.tid, &task->space->hook.placement, &position);
    if (position.whereabouts != WHEREABOUTS_INSIDE) {
        return;
    }
    if (has_returned(&position)) {
        finish_accounts(session, task, &position);
    } else if (position.exit->kind == EXIT_KIND_AFTER_HOOK) {
        record_unfinished_call(session, task, &position);
    }
    drop_walk_request(session, task, &position);
    /* Both of its stacks may serve another thread. */
    abandon_hook(task->tracee.tid, &position);
}
