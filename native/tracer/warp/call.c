#include "tracer/warp/call.h"

#include <linux/net.h>
#include <string.h>

#include "tracer/process/syscall_stops.h"
#include "tracer/warp/memory.h"

/* Each call that we take out of a block in memory has this many. */
enum { ARGUMENTS_IN_BLOCK = 5 };

struct call *call_of(const struct task *task) {
    static const struct state_key key = {.size = sizeof(struct call)};
    return state_of_feature(task->features, &key);
}

static enum known_syscall meaning_of_socketcall(word operation) {
    switch (operation) {
    case SYS_SETSOCKOPT:
        return KNOWN_SETSOCKOPT;
    case SYS_GETSOCKOPT:
        return KNOWN_GETSOCKOPT;
    case SYS_RECVMMSG:
        return KNOWN_RECVMMSG;
    default:
        return KNOWN_NONE;
    }
}

/* Two old syscalls of i386 take the address of their arguments. */
static bool unpack_arguments(struct call *call) {
    struct syscall *syscall = &call->syscall;
    if (syscall->known == KNOWN_SOCKETCALL) {
        call->block_argument = 2;
        syscall->known = meaning_of_socketcall(syscall->arguments[0]);
    } else if (syscall->known == KNOWN_OLD_SELECT) {
        call->block_argument = 1;
        syscall->known = KNOWN_SELECT;
    } else {
        return true;
    }
    u32 block[ARGUMENTS_IN_BLOCK];
    if (!read_memory(call->session, call->task, argument(call, call->block_argument), block, sizeof block)) {
        return false;
    }
    for (int i = 0; i < ARGUMENTS_IN_BLOCK; i++) {
        syscall->arguments[i] = block[i];
    }
    return true;
}

struct call *begin_call(struct session *session, struct task *task, const struct syscall *syscall) {
    struct call *call = call_of(task);
    *call = (struct call){
        .session = session,
        .task = task,
        .clocks = clocks_of(session),
        .syscall = *syscall,
        .for_kernel = syscall->known,
        .lowest_copy = syscall->stack_pointer - RED_ZONE,
    };
    if (!unpack_arguments(call)) {
        return NULL;
    }
    call->times = time_arguments_of(call->syscall.known);
    memcpy(call->arguments_for_kernel, call->syscall.arguments, sizeof call->arguments_for_kernel);
    return call;
}

word argument(const struct call *call, int number) {
    if (number == 0) {
        return 0;
    }
    return call->syscall.arguments[number - 1];
}

void change_argument(struct call *call, int number, word value) {
    call->arguments_for_kernel[number - 1] = value;
    call->is_changed = true;
}

void replace_syscall(struct call *call, enum known_syscall other) {
    call->for_kernel = other;
    call->is_changed = true;
}

void answer_call(const struct call *call, i64 result) {
    skip_syscall(call->task->tracee.tid, result);
}

word copy_to_stack(struct call *call, const void *bytes, size_t size) {
    call->lowest_copy = write_below(call->session, call->task, call->lowest_copy, bytes, size);
    /* 64-bit code can make 32-bit syscalls, which cannot reach its stack. */
    if (call->syscall.abi == ABI_COMPAT && call->lowest_copy != (u32)call->lowest_copy) {
        give_up(call->session, call->task, PROBLEM_NO_ROOM_ON_STACK);
    }
    return call->lowest_copy;
}

static void put_arguments(struct call *call, struct registers *registers) {
    enum abi abi = call->syscall.abi;
    if (call->block_argument == 0) {
        for (int i = 0; i < SYSCALL_ARGUMENTS; i++) {
            set_syscall_argument(registers, abi, i, call->arguments_for_kernel[i]);
        }
        return;
    }
    u32 block[ARGUMENTS_IN_BLOCK];
    for (int i = 0; i < ARGUMENTS_IN_BLOCK; i++) {
        block[i] = (u32)call->arguments_for_kernel[i];
    }
    set_syscall_argument(registers, abi, call->block_argument - 1, copy_to_stack(call, block, sizeof block));
}

void commit_call(struct call *call) {
    int tid = call->task->tracee.tid;
    if (!call->is_changed && call->on_exit == NULL) {
        return;
    }
    if (!read_registers(tid, &call->at_entry)) {
        return;
    }
    if (call->is_changed) {
        struct registers registers = call->at_entry;
        put_arguments(call, &registers);
        redirect_syscall(tid, registers, (int)number_of_syscall(call->for_kernel, call->syscall.abi));
    }
    call->awaits_exit = true;
    open_filtered_syscall(call->task, &call->syscall);
}

void finish_call(struct session *session, struct task *task, struct syscall_outcome outcome) {
    (void)session;
    struct call *call = call_of(task);
    bool has_returned = call->awaits_exit && outcome.ending == SYSCALL_HAS_RETURNED;
    call->awaits_exit = false;
    if (!has_returned) {
        return;
    }
    i64 result = outcome.result;
    if (call->on_exit != NULL) {
        result = call->on_exit(call, result);
    }
    /* These syscalls change no other register. */
    if (call->is_changed || result != outcome.result) {
        struct registers registers = call->at_entry;
        set_syscall_result(&registers, result);
        write_registers(task->tracee.tid, &registers);
    }
}

void finish_call_early(struct task *task) {
    const struct call *call = call_of(task);
    struct registers registers;
    if (read_registers(task->tracee.tid, &registers)) {
        i64 result = widen_result(call->syscall.abi, syscall_result_register(&registers));
        finish_call(call->session, task, (struct syscall_outcome){.ending = SYSCALL_HAS_RETURNED, .result = result});
    }
}
