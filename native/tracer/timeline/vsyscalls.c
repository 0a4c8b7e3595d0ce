#include "tracer/timeline/vsyscalls.h"

#include <linux/seccomp.h>

#include "tracer/counting/events.h"
#include "tracer/timeline/records.h"

/* What the filter returns for a vsyscall, beside SECCOMP_RET_TRACE. */
enum { FILTER_DATA = 0x7673 };
enum { UPPER_HALF_OF_ADDRESS = offsetof(struct seccomp_data, instruction_pointer) + sizeof(u32) };

/* No other code of a program lies as high as the vsyscall page. */
static const struct sock_filter filter_code[] = {
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, UPPER_HALF_OF_ADDRESS),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ~0U, 0, 1),
    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE | FILTER_DATA),
    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
};

static struct sock_fprog filter(const struct settings *settings) {
    (void)settings;
    return (struct sock_fprog){.len = LENGTH_OF(filter_code), .filter = (struct sock_filter *)filter_code};
}

static bool is_wanted(const struct settings *settings) {
    return settings->watches_vsyscalls;
}

static bool record_vsyscall(struct session *session, struct task *task, const struct syscall *syscall, u32 data) {
    if (data != FILTER_DATA) {
        return false;
    }
    const struct name *name = name_of(&session->context.names, NAME_TABLE_NATIVE_SYSCALL, syscall->number);
    if (has_vdso_function(name)) {
        struct record record = {
            .kind = KIND_VSYSCALL,
            .pid = task->tracee.pid,
            .tid = task->tracee.tid,
            .time = syscall->start_time,
            .call.function = name->function,
        };
        record_event(session, task->space, record);
    }
    return true;
}

const struct feature vsyscalls_feature = {
    .is_wanted = is_wanted,
    .filter = filter,
    .on_filter_stop = record_vsyscall,
};
