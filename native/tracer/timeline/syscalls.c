#include "tracer/timeline/syscalls.h"

#include <elf.h>
#include <limits.h>

#include "tracer/counting/events.h"
#include "tracer/counting/origins.h"
#include "tracer/target/proc.h"
#include "tracer/target/remote.h"
#include "tracer/timeline/records.h"

/* Of a task's open syscall. */
struct shown_syscall {
    bool is_shown;
    struct origin origin;
};

static struct shown_syscall *shown_syscall_of(const struct task *task) {
    static const struct state_key key = {.size = sizeof(struct shown_syscall)};
    return state_of_feature(task->features, &key);
}

static bool is_wanted(const struct settings *settings) {
    return settings->watches_syscalls;
}

static bool is_chosen_by_user(const struct settings *settings, const struct name *name) {
    if (name == NULL) {
        return settings->wants_unnamed_syscalls;
    }
    return name->is_wanted;
}

/* On i386, libc's own syscalls pass through the vDSO's __kernel_vsyscall too. There its caller is the true source. */
static word source_of_syscall(const struct task *task) {
    enum { KERNEL_VSYSCALL_SIZE = 32, PUSHED_BY_KERNEL_VSYSCALL = 3 * sizeof(u32) };
    const struct syscall *syscall = &task->syscall;
    if (task->space->abi == ABI_COMPAT &&
        syscall->program_counter - auxv_value(task->tracee.tid, AT_SYSINFO) < KERNEL_VSYSCALL_SIZE) {
        return (u32)peek_integer(task->tracee.tid, syscall->stack_pointer + PUSHED_BY_KERNEL_VSYSCALL, sizeof(u32));
    }
    return syscall->program_counter;
}

/* Then it is shown as the vDSO call that it is, or that it stands for. */
static bool is_shown_as_vdso_call(const struct session *session, const struct task *task, const struct name *name) {
    if (!has_vdso_function(name)) {
        return false;
    }
    if (session->context.settings.hides_vdso) {
        return true;
    }
    return is_hooked(task->space) && has_bit(task->space->hook.covered, name->function) &&
           is_in_vdso(&task->space->hook.placement, source_of_syscall(task));
}

static void decide_on_syscall(struct session *session, struct task *task) {
    const struct name *name = name_of_syscall(session, &task->syscall);
    struct shown_syscall *shown = shown_syscall_of(task);
    shown->is_shown =
        is_chosen_by_user(&session->context.settings, name) && !is_shown_as_vdso_call(session, task, name);
    if (shown->is_shown) {
        shown->origin = origin_of_syscall(session, task);
    }
}

static void hand_over_execve(struct session *session, struct task *leader, struct task *thread) {
    (void)session;
    *shown_syscall_of(leader) = *shown_syscall_of(thread);
}

static bool would_vdso_serve(const struct settings *settings, const struct syscall_event *event, u32 function) {
    u32 served = settings->natively_served[function];
    if (event->abi == ABI_COMPAT) {
        served = settings->compat_served[function];
    }
    return (u32)event->clock < sizeof served * CHAR_BIT && has_bit(served, event->clock);
}

static void record_syscall(struct session *session, struct task *task, struct syscall_outcome outcome) {
    const struct shown_syscall *shown = shown_syscall_of(task);
    if (!shown->is_shown) {
        return;
    }
    const struct syscall *syscall = &task->syscall;
    const struct name *name = name_of_syscall(session, syscall);
    struct record record = record_of_syscall(task, outcome);
    record.kind = KIND_SYSCALL;
    record.syscall =
        (struct syscall_event){.abi = syscall->abi, .number = (u32)syscall->number, .stack = shown->origin.stack};
    if (has_vdso_function(name)) {
        if (takes_clock(name->function)) {
            record.syscall.has_clock = true;
            record.syscall.clock = (i32)syscall->arguments[0];
        }
        if (!passes_filter(&session->context.settings.filter, KIND_SYSCALL, name->function, record.syscall.has_clock,
                           record.syscall.clock)) {
            return;
        }
        if (would_vdso_serve(&session->context.settings, &record.syscall, name->function)) {
            record.flags |= RECORD_VDSO_WOULD_SERVE;
        }
    }
    count_event(session, task->space, &record, shown->origin.caller);
    log_event(session, task->space, record);
}

const struct feature syscalls_feature = {
    .is_wanted = is_wanted,
    .on_thread_exec = hand_over_execve,
    .wants_syscall_stops = at_every_syscall,
    .on_syscall_entry = decide_on_syscall,
    .on_syscall_exit = record_syscall,
};
