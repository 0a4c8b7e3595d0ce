#include "tracer/process/syscall_stops.h"

#include <errno.h>
#include <limits.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "protocol/capture.h"
#include "tracer/base/clock.h"
#include "tracer/counting/events.h"
#include "tracer/counting/origins.h"
#include "tracer/process/spaces.h"
#include "tracer/target/proc.h"
#include "tracer/target/remote.h"
#include "tracer/unseen/children.h"
#include "tracer/uring/feature.h"

#define GET_SYSCALL_INFO 0x420e

enum { STOP_AT_ENTRY = 1, STOP_AT_EXIT, STOP_AT_FILTER };
enum { ARCH_IS_64_BIT = 0x80000000 };

/* The kernel's struct ptrace_syscall_info, which the libcs name differently. */
struct syscall_info {
    u8 stop;
    u32 arch;
    u64 program_counter;
    u64 stack_pointer;
    union {
        struct {
            u64 number;
            u64 arguments[SYSCALL_ARGUMENTS];
            u32 filter_data;
        } entry;
        u64 result;
    };
};

static const struct name *name_of_syscall(const struct session *session, const struct syscall *syscall) {
    return name_of(&session->context.names, syscall_table_of(syscall->abi), syscall->number);
}

static void record_in_place_of_vdso(struct session *session, const struct task *task, u32 function,
                                    struct record record) {
    const struct syscall *syscall = &task->syscall;
    if (!has_bit(session->context.settings.watched, function)) {
        return;
    }
    record.kind = KIND_HIDDEN;
    record.flags |= RECORD_FELL_BACK;
    record.call.function = (u16)function;
    capture_inputs(&record.call, syscall->arguments);
    if (function == FUNCTION_GETRANDOM) {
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

static bool is_wanted(const struct settings *settings, const struct name *name) {
    if (name == NULL) {
        return settings->wants_unnamed_syscalls;
    }
    return name->is_wanted;
}

static bool would_vdso_serve(const struct settings *settings, const struct syscall_event *event, u32 function) {
    u32 served = settings->natively_served[function];
    if (event->abi == ABI_COMPAT) {
        served = settings->compat_served[function];
    }
    return (u32)event->clock < sizeof served * CHAR_BIT && has_bit(served, event->clock);
}

static void record_syscall(struct session *session, const struct task *task, const struct name *name,
                           struct record record) {
    const struct syscall *syscall = &task->syscall;
    record.kind = KIND_SYSCALL;
    record.syscall =
        (struct syscall_event){.abi = syscall->abi, .number = (u32)syscall->number, .stack = syscall->origin.stack};
    if (name != NULL && name->function != NO_FUNCTION) {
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
    count_event(session, task->space, &record, syscall->origin.caller);
    log_event(session, task->space, record);
}

/* `record` brings the outcome. */
static void close_syscall(struct session *session, struct task *task, struct record record) {
    const struct settings *settings = &session->context.settings;
    const struct name *name = name_of_syscall(session, &task->syscall);
    task->syscall.is_open = false;
    record.pid = task->tracee.pid;
    record.tid = task->tracee.tid;
    record.time = task->syscall.start_time;
    if (settings->hides_vdso && name != NULL && name->function != NO_FUNCTION) {
        record_in_place_of_vdso(session, task, name->function, record);
    } else if (settings->watches_syscalls && is_wanted(settings, name)) {
        record_syscall(session, task, name, record);
    }
}

void finish_syscall(struct session *session, struct task *task, i64 result) {
    if (!task->syscall.is_open) {
        return;
    }
    struct record outcome = {
        .flags = RECORD_HAS_RESULT | RECORD_HAS_DURATION,
        .result = result,
        .duration = now() - task->syscall.start_time,
    };
    close_syscall(session, task, outcome);
    if (session->context.settings.watches_syscalls) {
        watch_urings_after_syscall(session, task, result);
    }
}

void abandon_syscall(struct session *session, struct task *task, bool never_returns) {
    if (task->syscall.is_open) {
        close_syscall(session, task, (struct record){.flags = never_returns * RECORD_IS_UNFINISHED});
    }
}

void note_first_exec(const struct session *session, struct task *task) {
    task->syscall.is_open = session->context.settings.watches_syscalls;
    task->syscall.abi = ABI_NATIVE;
    task->syscall.number = SYS_execve;
    task->syscall.start_time = now();
}

/* On i386 libc's own syscalls pass through the vDSO too, so there it is the gate's caller that tells. */
static word source_of_syscall(const struct task *task, const struct syscall_info *info) {
    enum { GATE_SIZE = 32, PUSHED_BY_GATE = 3 * sizeof(u32) };
    word gate = task->space->syscall_gate;
    if (gate != 0 && info->program_counter - gate < GATE_SIZE) {
        return (u32)peek_integer(task->tracee.tid, info->stack_pointer + PUSHED_BY_GATE, sizeof(u32));
    }
    return info->program_counter;
}

/* Then the hook shows it, as the vDSO call that it is. */
static bool is_fallback(const struct task *task, const struct syscall_info *info, const struct name *name) {
    if (!is_hooked(task->space) || name->function == NO_FUNCTION ||
        !has_bit(task->space->hook.covered, name->function)) {
        return false;
    }
    const struct placement *placement = &task->space->hook.placement;
    return is_in_vdso(placement, source_of_syscall(task, info));
}

static bool may_forbid_counter(const struct name *name, word first_argument) {
    if (name_is(name, "prctl")) {
        return first_argument == PR_SET_SECCOMP || first_argument == PR_SET_TSC;
    }
    return name_is(name, "seccomp");
}

static void prepare_for_effects(struct session *session, struct task *task, const struct name *name) {
    watch_urings_before_syscall(session, task);
    task->wants_no_new_privs |= name_is(name, "prctl") && task->syscall.arguments[0] == PR_SET_NO_NEW_PRIVS;
    census_on_syscall(session, task, name);
    if (name_is(name, "execve") || name_is(name, "execveat")) {
        check_space(session, task); /* afterwards there is nothing left to look at */
    }
    if (may_forbid_counter(name, task->syscall.arguments[0])) {
        session->counter_may_be_forbidden = true;
        if (is_hooked(task->space)) {
            task->space->hook.region->arena->counter_is_safe = false;
        }
    }
}

static void begin_syscall(struct session *session, struct task *task, const struct syscall_info *info) {
    struct syscall *syscall = &task->syscall;
    syscall->number = (long)info->entry.number;
    syscall->start_time = now();
    syscall->abi = ABI_COMPAT;
    word argument_mask = (u32)~0U;
    if (info->arch & ARCH_IS_64_BIT) {
        syscall->abi = ABI_NATIVE;
        argument_mask = ~0UL;
    }
    for (int i = 0; i < SYSCALL_ARGUMENTS; i++) {
        syscall->arguments[i] = info->entry.arguments[i] & argument_mask;
    }
    const struct name *name = name_of_syscall(session, syscall);
    syscall->is_open = name == NULL || !is_fallback(task, info, name);
    syscall->origin = (struct origin){0};
    if (syscall->is_open && session->context.settings.watches_syscalls && is_wanted(&session->context.settings, name)) {
        syscall->origin = origin_of_syscall(session, task);
    }
    if (name != NULL && session->context.settings.watches_syscalls) {
        prepare_for_effects(session, task, name);
    }
}

static void on_filter_stop(struct session *session, const struct task *task, const struct syscall_info *info) {
    /* The program's own filter asks for a tracer. Without one, the syscall would fail. */
    if (info->entry.filter_data != VSYSCALL_FILTER_DATA) {
        refuse_syscall(task->tracee.tid);
        return;
    }
    const struct name *name = name_of(&session->context.names, NAME_TABLE_NATIVE_SYSCALL, info->entry.number);
    if (name != NULL && name->function != NO_FUNCTION) {
        struct record record = {
            .kind = KIND_VSYSCALL,
            .pid = task->tracee.pid,
            .tid = task->tracee.tid,
            .time = now(),
            .call.function = name->function,
        };
        record_event(session, task->space, record);
    }
}

static bool has_sigsys_from_seccomp(int tid) {
    enum { MOST_LOOKED_AT = 8, FROM_SECCOMP = 1 };
    struct {
        u64 skipped;
        u32 flags;
        i32 count;
    } request = {.count = MOST_LOOKED_AT};
    siginfo_t pending[MOST_LOOKED_AT];
    long count = ptrace(PTRACE_PEEKSIGINFO, tid, &request, pending);
    for (long i = 0; i < count; i++) {
        if (pending[i].si_signo == SIGSYS && pending[i].si_code == FROM_SECCOMP) {
            return true;
        }
    }
    return false;
}

/* A syscall that seccomp traps or kills for has not run. Its result's register is put back as it was, and so holds the
 * number or the first argument. A handler may give it a result, which we do not see. */
static void end_syscall(struct session *session, struct task *task, i64 result) {
    const struct syscall *syscall = &task->syscall;
    bool looks_untouched = result == syscall->number || (word)result == syscall->arguments[0];
    if (syscall->is_open && looks_untouched && has_sigsys_from_seccomp(task->tracee.tid)) {
        abandon_syscall(session, task, !catches_signal(task->tracee.tid, SIGSYS));
    } else {
        finish_syscall(session, task, result);
    }
}

/* gVisor, like Linux before 5.3, does not have GET_SYSCALL_INFO. */
static bool work_out_syscall_info(const struct task *task, struct syscall_info *info) {
    struct registers registers;
    struct syscall_in_registers found;
    if (!read_registers(task->tracee.tid, &registers)) {
        return true; /* it has been killed, and `info` says nothing */
    }
    if (!find_syscall(&registers, &found)) {
        return false;
    }
    if (registers.abi == ABI_NATIVE) {
        info->arch = ARCH_IS_64_BIT;
    }
    info->program_counter = program_counter(&registers);
    info->stack_pointer = stack_pointer(&registers);
    info->entry.number = found.number;
    for (int i = 0; i < SYSCALL_ARGUMENTS; i++) {
        info->entry.arguments[i] = found.arguments[i];
    }
    if (event_of(task->tracee.status) == PTRACE_EVENT_SECCOMP) {
        unsigned long filter_data = 0;
        ptrace(PTRACE_GETEVENTMSG, task->tracee.tid, 0, &filter_data);
        info->stop = STOP_AT_FILTER;
        info->entry.filter_data = (u32)filter_data;
    } else if (found.may_be_entry && !(task->syscall.is_open && task->syscall.number == found.number)) {
        info->stop = STOP_AT_ENTRY;
    } else {
        info->stop = STOP_AT_EXIT;
        info->result = syscall_result_register(&registers);
    }
    return true;
}

void on_syscall_stop(struct session *session, struct task *task) {
    struct syscall_info info = {0};
    if (ptrace(GET_SYSCALL_INFO, task->tracee.tid, sizeof info, &info) < 0 && errno == EIO &&
        !work_out_syscall_info(task, &info) && task->space != NULL && !task->space->has_unread_syscalls) {
        task->space->has_unread_syscalls = true;
        report_problem(session, task->space, PROBLEM_UNREAD_SYSCALLS);
    }
    if (info.stop == STOP_AT_ENTRY) {
        begin_syscall(session, task, &info);
    } else if (info.stop == STOP_AT_EXIT) {
        end_syscall(session, task, widen_result(task->syscall.abi, info.result));
    } else if (info.stop == STOP_AT_FILTER) {
        on_filter_stop(session, task, &info);
    }
}
