#include "tracer/hooking/postpone.h"

#include "tracer/base/clock.h"
#include "tracer/patch/hook_stacks.h"
#include "tracer/target/step.h"

/* The thread needs only nanoseconds, but on a busy machine it may take a while to get a CPU. */
enum { SHORTEST_RUN = 20 * MICROSECOND, LONGEST_RUN = 10 * MILLISECOND };

bool is_on_hook_stack(const struct task *task, const struct registers *registers) {
    return frame_above(&task->space->hook.placement.settings.stacks, stack_pointer(registers)) != 0;
}

/* It stops at any syscall, so the program never sees the mask that we have given it. Single-stepping would not do: it
 * never gets past an atomic sequence on aarch64, and if we were killed, the thread would die of the next trap. */
static bool run_briefly(struct tracee *tracee, int signal, u64 duration) {
    if (ptrace(PTRACE_SYSCALL, tracee->tid, 0, signal) != 0) {
        return false;
    }
    pause_for(duration);
    ptrace(PTRACE_INTERRUPT, tracee->tid, 0, 0);
    return wait_for_stop(tracee);
}

static bool must_run_longer(const struct task *task) {
    int status = task->tracee.status;
    bool is_our_interrupt = event_of(status) == PTRACE_EVENT_STOP && !is_group_stop(status);
    struct registers registers;
    return is_our_interrupt && read_registers(task->tracee.tid, &registers) && is_on_hook_stack(task, &registers);
}

void postpone_signal(struct task *task) {
    struct tracee *tracee = &task->tracee;
    int signal = signal_of(tracee->status);
    u64 mask = 0;
    /* The kernel queues a signal again if it is blocked by the time that we pass it on. */
    if (!read_signal_mask(tracee->tid, &mask) || !set_signal_mask(tracee->tid, mask | bit_of_signal(signal))) {
        return;
    }
    for (u64 duration = SHORTEST_RUN; duration <= LONGEST_RUN; duration *= 2) {
        if (!run_briefly(tracee, signal, duration) || !must_run_longer(task)) {
            break;
        }
        signal = 0;
    }
    set_signal_mask(tracee->tid, mask);
    tracee->has_unseen_stop = true;
}
