#include "tracer/timeline/hidden_vdso.h"

#include "protocol/capture.h"
#include "tracer/counting/events.h"
#include "tracer/patch/hide.h"
#include "tracer/target/remote.h"
#include "tracer/timeline/records.h"

static bool is_wanted(const struct settings *settings) {
    return settings->hides_vdso;
}

static void hide_from_new_program(struct session *session, struct task *task) {
    if (hide_vdso(task->tracee.tid)) {
        return;
    }
    task->space->hook.trouble.problem = PROBLEM_NOT_HIDDEN;
    if (!task->tracee.is_dead) {
        report_problem(session, task->space, PROBLEM_NOT_HIDDEN);
    }
}

/* A fork has the vDSO that its parent has. */
static void report_fork(struct session *session, struct task *parent, struct task *child, u64 clone_flags) {
    (void)clone_flags;
    if (child->space != parent->space && child->space->hook.trouble.problem != PROBLEM_NONE) {
        report_trouble(session, child->space, child->space->hook.trouble);
    }
}

static void record_in_place_of_vdso(struct session *session, struct task *task, struct syscall_outcome outcome) {
    const struct syscall *syscall = &task->syscall;
    const struct name *name = name_of_syscall(session, syscall);
    if (!has_vdso_function(name) || !has_bit(session->context.settings.watched, name->function)) {
        return;
    }
    struct record record = record_of_syscall(task, outcome);
    record.kind = KIND_HIDDEN;
    record.flags |= RECORD_FELL_BACK;
    record.call.function = name->function;
    capture_inputs(&record.call, syscall->arguments);
    if (name->function == FUNCTION_GETRANDOM) {
        record.call.random.is_parameter_query = false; /* the syscall has no such thing */
    }
    if (has_succeeded(&record) && session->log != NULL) {
        const struct caller_memory memory = {
            .read_integer = peek_integer,
            .tid = task->tracee.tid,
            .word_size = word_size_of(syscall->abi),
        };
        capture_outputs(&record.call, syscall->arguments, &memory);
    }
    record_event(session, task->space, record);
}

const struct feature hidden_vdso_feature = {
    .is_wanted = is_wanted,
    .on_exec = hide_from_new_program,
    .on_clone = report_fork,
    .wants_syscall_stops = at_every_syscall,
    .on_syscall_exit = record_in_place_of_vdso,
};
