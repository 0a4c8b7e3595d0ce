#include "tracer/process/syscall_stops.h"

#include <errno.h>
#include <sys/prctl.h>

#include "tracer/base/clock.h"
#include "tracer/target/proc.h"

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

static struct syscall syscall_at_entry(const struct syscall_info *info) {
    struct syscall syscall = {
        .abi = ABI_COMPAT,
        .number = (long)info->entry.number,
        .program_counter = info->program_counter,
        .stack_pointer = info->stack_pointer,
        .start_time = now(),
    };
    word argument_mask = (u32)~0U;
    if (info->arch & ARCH_IS_64_BIT) {
        syscall.abi = ABI_NATIVE;
        argument_mask = ~0UL;
    }
    syscall.known = syscall_with_number(syscall.number, syscall.abi);
    for (int i = 0; i < SYSCALL_ARGUMENTS; i++) {
        syscall.arguments[i] = info->entry.arguments[i] & argument_mask;
    }
    return syscall;
}

static void open_syscall(struct session *session, struct task *task, struct syscall syscall) {
    task->syscall = syscall;
    task->syscall.is_open = true;
    if (syscall.known == KNOWN_PRCTL && syscall.arguments[0] == PR_SET_NO_NEW_PRIVS) {
        task->wants_no_new_privs = true;
    }
    CALL_FEATURES(on_syscall_entry, session, task);
}

void open_first_exec(struct session *session, struct task *task) {
    struct syscall execve = {.abi = ABI_NATIVE, .known = KNOWN_EXECVE, .start_time = now()};
    execve.number = number_of_syscall(KNOWN_EXECVE, ABI_NATIVE);
    open_syscall(session, task, execve);
}

void open_filtered_syscall(struct task *task, const struct syscall *syscall) {
    task->syscall = *syscall;
    task->syscall.is_open = true;
}

void close_syscall(struct session *session, struct task *task, struct syscall_outcome outcome) {
    if (task->syscall.is_open) {
        task->syscall.is_open = false;
        CALL_FEATURES(on_syscall_exit, session, task, outcome);
    }
}

static void on_filter_stop(struct session *session, struct task *task, const struct syscall_info *info) {
    struct syscall syscall = syscall_at_entry(info);
    FOR_EACH_FEATURE_WITH(feature, session, on_filter_stop) {
        if (feature->on_filter_stop(session, task, &syscall, info->entry.filter_data)) {
            return;
        }
    }
    /* It is the program's own filter that asks for a tracer. Untraced, the syscall would fail. */
    skip_syscall(task->tracee.tid, -ENOSYS);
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
    struct syscall_outcome outcome = {.ending = SYSCALL_HAS_RETURNED, .result = result};
    if (syscall->is_open && looks_untouched && has_sigsys_from_seccomp(task->tracee.tid)) {
        outcome.ending = SYSCALL_NEVER_RETURNS;
        if (catches_signal(task->tracee.tid, SIGSYS)) {
            outcome.ending = SYSCALL_RESULT_IS_UNKNOWN;
        }
    }
    close_syscall(session, task, outcome);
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
        open_syscall(session, task, syscall_at_entry(&info));
    } else if (info.stop == STOP_AT_EXIT) {
        end_syscall(session, task, widen_result(task->syscall.abi, info.result));
    } else if (info.stop == STOP_AT_FILTER) {
        on_filter_stop(session, task, &info);
    }
}
