#include "tracer/control/faults.h"

#include "protocol/capture.h"
#include "tracer/base/clock.h"
#include "tracer/control/origins.h"
#include "tracer/control/recording.h"
#include "tracer/target/frames.h"

/* A handler that makes more syscall stops than this has jumped out, and will not return to the call. */
enum { LONGEST_HANDLER = 512 };

bool is_stopped_by_fault(const struct task *task) {
    int signal = signal_of(task->tracee.status);
    if (signal != SIGSEGV && signal != SIGBUS && signal != SIGILL && signal != SIGFPE && signal != SIGSYS) {
        return false;
    }
    siginfo_t info;
    return ptrace(PTRACE_GETSIGINFO, task->tracee.tid, 0, &info) == 0 && info.si_code > 0;
}

/* Counts it too. */
static struct record record_for(struct session *session, const struct task *task, const struct position *position) {
    struct record record = {
        .kind = KIND_VDSO,
        .pid = task->tracee.pid,
        .tid = task->tracee.tid,
        .time = now(),
        .call.function = position->exit->function,
    };
    if (position->has_frame && position->frame.progress.fell_back) {
        record.flags = RECORD_FELL_BACK;
    }
    word arguments[MOST_ARGUMENTS] = {0};
    for (u32 i = 0; i < traits_of(record.call.function)->argument_count; i++) {
        arguments[i] = function_argument(task->tracee.tid, &position->registers, i);
    }
    capture_inputs(&record.call, arguments);
    struct origin origin = origin_of_call(session, task, position->registers);
    record.call.stack = origin.stack;
    count_event(session, task->space, &record, origin.caller);
    return record;
}

static bool is_watched(const struct session *session, const struct position *position) {
    return has_bit(session->context.settings.watched, position->exit->function);
}

void open_call(struct session *session, struct task *task, const struct position *position) {
    close_open_call(session, task);
    if (is_watched(session, position)) {
        task->open_call =
            (struct open_call){.record = record_for(session, task, position), .is_open = session->log != NULL};
    }
}

void record_unfinished_call(struct session *session, struct task *task, const struct position *position) {
    if (is_watched(session, position)) {
        struct record record = record_for(session, task, position);
        record.flags |= RECORD_IS_UNFINISHED;
        log_event(session, task->space, record);
    }
}

void close_open_call(struct session *session, struct task *task) {
    struct open_call *call = &task->open_call;
    if (!call->is_open) {
        return;
    }
    call->is_open = false;
    if (call->is_in_handler) {
        call->record.flags |= RECORD_IS_UNFINISHED;
    } else if (!(call->record.flags & RECORD_FELL_BACK)) {
        call->record.flags |= RECORD_MAY_HAVE_FALLEN_BACK;
    }
    log_event(session, task->space, call->record);
}

/* The end of a sigreturn is a syscall stop too. A handler that emulates the instruction goes on just after it. */
static void follow_handler(struct session *session, struct task *task, word address) {
    enum { LONGEST_INSTRUCTION = 15 };
    struct open_call *call = &task->open_call;
    call->syscall_stops++;
    if (address - call->faulted_at <= LONGEST_INSTRUCTION) {
        call->is_in_handler = false;
    } else if (call->syscall_stops > LONGEST_HANDLER) {
        close_open_call(session, task);
    }
}

void follow_open_call(struct session *session, struct task *task) {
    struct open_call *call = &task->open_call;
    struct registers registers;
    if (!call->is_open || !read_registers(task->tracee.tid, &registers)) {
        return;
    }
    word address = program_counter(&registers);
    bool is_in_call = is_in_vdso(&task->space->hook.placement, address);
    if (is_in_call && is_stopped_by_fault(task)) {
        call->is_in_handler = true;
        call->faulted_at = address;
    } else if (call->is_in_handler && is_syscall_stop(task->tracee.status)) {
        follow_handler(session, task, address);
    } else if (!call->is_in_handler && !is_in_call) {
        close_open_call(session, task);
    }
}
