#include "tracer/hooking/faults.h"

#include "protocol/capture.h"
#include "tracer/base/clock.h"
#include "tracer/counting/events.h"
#include "tracer/counting/origins.h"
#include "tracer/target/frames.h"
#include "tracer/target/remote.h"

/* A handler that makes more syscall stops than this has jumped out, and will not return to the call. */
enum { LONGEST_HANDLER = 512 };

enum call_state {
    CALL_IS_CLOSED,
    CALL_IS_RUNNING,
    CALL_IS_IN_HANDLER, /* or, without one, about to be killed */
    CALL_IS_RESUMING,   /* the handler has returned to it, and the thread has been asked to stop */
};

/* A call that a signal has cut into, and that is not counted yet. */
struct open_call {
    enum call_state state;
    u32 syscall_stops;
    struct record record;
    u32 caller;
    struct registers at_start;
    struct registers at_signal;
    bool is_deferred; /* it was taken back, and is to run without the hook once the handler returns */
};

static struct open_call *open_call_of(const struct task *task) {
    static const struct state_key key = {.size = sizeof(struct open_call)};
    return state_of_feature(task->features, &key);
}

bool is_bypassing_hook(const struct task *task, const struct position *position) {
    return open_call_of(task)->state == CALL_IS_RUNNING && position->exit->kind == EXIT_KIND_IN_REAL &&
           position->progress.counter == 0;
}

bool awaits_sigreturn(const struct session *session, const struct task *task) {
    (void)session;
    return open_call_of(task)->state == CALL_IS_IN_HANDLER;
}

bool is_stopped_by_fault(const struct task *task) {
    int signal = signal_of(task->tracee.status);
    if (signal != SIGSEGV && signal != SIGBUS && signal != SIGILL && signal != SIGFPE && signal != SIGSYS) {
        return false;
    }
    siginfo_t info;
    if (ptrace(PTRACE_GETSIGINFO, task->tracee.tid, 0, &info) != 0 || info.si_code <= 0) {
        return false;
    }
    /* These two come some time after their cause, and would not come again. */
    enum { LATE_TAG_MISMATCH = 8, MEMORY_ERROR_ELSEWHERE = 5 };
    return !(signal == SIGSEGV && info.si_code == LATE_TAG_MISMATCH) &&
           !(signal == SIGBUS && info.si_code == MEMORY_ERROR_ELSEWHERE);
}

void wipe_random_state(int tid, const struct registers *at_start) {
    static const u8 zeros[GETRANDOM_STATE_SIZE];
    if (function_argument(tid, at_start, GETRANDOM_STATE_LENGTH) == sizeof zeros) {
        poke(tid, function_argument(tid, at_start, GETRANDOM_STATE), zeros, sizeof zeros);
    }
}

void open_call(struct session *session, struct task *task, const struct position *position) {
    close_open_call(session, task);
    struct open_call *call = open_call_of(task);
    *call = (struct open_call){.state = CALL_IS_RUNNING, .at_start = position->registers};
    call->record = (struct record){
        .kind = KIND_VDSO,
        .pid = task->tracee.pid,
        .tid = task->tracee.tid,
        .time = now(),
        .call.function = position->exit->function,
    };
    if (position->progress.fell_back) {
        call->record.flags = RECORD_FELL_BACK;
    }
    word arguments[MOST_ARGUMENTS] = {0};
    for (u32 i = 0; i < traits_of(position->exit->function)->argument_count; i++) {
        arguments[i] = function_argument(task->tracee.tid, &position->registers, i);
    }
    capture_inputs(&call->record.call, arguments);
    struct origin origin = origin_of_call(session, task, position->registers);
    call->record.call.stack = origin.stack;
    call->caller = origin.caller;
}

static void account_for_call(struct session *session, struct task *task, bool is_unfinished) {
    struct open_call *call = open_call_of(task);
    if (call->state == CALL_IS_CLOSED) {
        return;
    }
    if (is_unfinished) {
        call->record.flags |= RECORD_IS_UNFINISHED;
    } else if (!(call->record.flags & RECORD_FELL_BACK)) {
        call->record.flags |= RECORD_MAY_HAVE_FALLEN_BACK;
    }
    call->state = CALL_IS_CLOSED;
    if (has_bit(session->context.settings.watched, call->record.call.function)) {
        count_event(session, task->space, &call->record, call->caller);
        log_event(session, task->space, call->record);
    }
}

void record_unfinished_call(struct session *session, struct task *task, const struct position *position) {
    open_call(session, task, position);
    account_for_call(session, task, true);
}

void close_open_call(struct session *session, struct task *task) {
    account_for_call(session, task, open_call_of(task)->state == CALL_IS_IN_HANDLER);
}

void defer_call(struct session *session, struct task *task, const struct position *position) {
    struct open_call *call = open_call_of(task);
    if (!is_bypassing_hook(task, position)) {
        open_call(session, task, position);
    }
    call->state = CALL_IS_IN_HANDLER;
    call->at_signal = position->registers;
    call->is_deferred = true;
}

void note_fault(struct task *task) {
    struct open_call *call = open_call_of(task);
    struct registers registers;
    if (call->state != CALL_IS_CLOSED && read_registers(task->tracee.tid, &registers) &&
        is_in_vdso(&task->space->hook.placement, program_counter(&registers))) {
        call->state = CALL_IS_IN_HANDLER;
        call->at_signal = registers;
        call->is_deferred = false;
    }
}

/* The end of a sigreturn is a syscall stop too. A handler that emulates the instruction goes on just after it. */
static void follow_handler(struct session *session, struct task *task, const struct registers *registers) {
    enum { LONGEST_INSTRUCTION = 15 };
    struct open_call *call = open_call_of(task);
    call->syscall_stops++;
    word advance = program_counter(registers) - program_counter(&call->at_signal);
    if (advance <= LONGEST_INSTRUCTION && stack_pointer(registers) == stack_pointer(&call->at_signal)) {
        call->state = CALL_IS_RESUMING;
        ptrace(PTRACE_INTERRUPT, task->tracee.tid, 0, 0);
    } else if (call->syscall_stops > LONGEST_HANDLER) {
        close_open_call(session, task);
    }
}

/* If the handler has changed only memory, the call can start again, in the hook, which will see its result. */
static void resume_after_handler(struct session *session, struct task *task, struct registers registers) {
    struct open_call *call = open_call_of(task);
    if (call->is_deferred && program_counter(&registers) == program_counter(&call->at_signal)) {
        set_program_counter(&registers, address_of_real(&task->space->hook.placement, call->record.call.function));
        forget_interrupted_state(&registers);
        write_registers(task->tracee.tid, &registers);
        call->state = CALL_IS_RUNNING;
        return;
    }
    if ((call->record.flags & RECORD_FELL_BACK) || !are_same_registers(&registers, &call->at_signal)) {
        close_open_call(session, task);
        return;
    }
    if (call->record.call.function == FUNCTION_GETRANDOM) {
        wipe_random_state(task->tracee.tid, &call->at_start);
    }
    forget_interrupted_state(&call->at_start);
    write_registers(task->tracee.tid, &call->at_start);
    call->state = CALL_IS_CLOSED;
}

void follow_open_call(struct session *session, struct task *task) {
    struct open_call *call = open_call_of(task);
    struct registers registers;
    if (call->state == CALL_IS_CLOSED || !read_registers(task->tracee.tid, &registers)) {
        return;
    }
    word address = program_counter(&registers);
    bool is_in_call = is_in_vdso(&task->space->hook.placement, address);
    if (call->state == CALL_IS_RESUMING) {
        resume_after_handler(session, task, registers);
    } else if (call->state == CALL_IS_IN_HANDLER && is_syscall_stop(task->tracee.status)) {
        follow_handler(session, task, &registers);
    } else if (call->state == CALL_IS_RUNNING && !is_in_call) {
        close_open_call(session, task);
    }
}
