#include "tracer/warp/filter.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/futex.h>
#include <linux/net.h>
#include <linux/rtc.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "common/memory.h"
#include "tracer/warp/sockets.h"
#include "tracer/warp/waits.h"

#define STOP (SECCOMP_RET_TRACE | WARP_FILTER_DATA)
#define ALL_BITS (~0U)

enum { X32_SYSCALL_BIT = 0x40000000, FUTEX_LOCK_PI_ON_ANY_CLOCK = 13, IPC_OPERATION_BITS = 0xffff, IPC_SEMTIMEDOP = 4 };

/* Each syscall has a block of its own. A condition lets the syscall pass if it does not hold, and else goes on. */
struct program {
    struct sock_filter *code;
    u16 length;
    const struct warp_settings *settings;
};

static void emit(struct program *program, struct sock_filter instruction) {
    program->code[program->length] = instruction;
    program->length++;
}

static void emit_statement(struct program *program, u16 code, u32 value) {
    emit(program, (struct sock_filter)BPF_STMT(code, value));
}

/* The two counts say how many instructions are skipped. */
static void emit_test(struct program *program, u16 comparison, u32 value, u8 if_true, u8 if_false) {
    emit(program, (struct sock_filter)BPF_JUMP(BPF_JMP | comparison | BPF_K, value, if_true, if_false));
}

static void emit_return(struct program *program, u32 action) {
    emit_statement(program, BPF_RET | BPF_K, action);
}

static void load(struct program *program, size_t offset) {
    emit_statement(program, BPF_LD | BPF_W | BPF_ABS, offset);
}

/* Of its lower half. */
static size_t offset_of_argument(int number) {
    return offsetof(struct seccomp_data, args) + (number - 1) * sizeof(u64);
}

static void require_one_of(struct program *program, int argument, u32 mask, const u32 *values, size_t count) {
    load(program, offset_of_argument(argument));
    emit_statement(program, BPF_ALU | BPF_AND | BPF_K, mask);
    for (size_t i = 0; i < count; i++) {
        emit_test(program, BPF_JEQ, values[i], count - i, 0);
    }
    emit_return(program, SECCOMP_RET_ALLOW);
}

static void require_value(struct program *program, int argument, u32 mask, u32 value) {
    require_one_of(program, argument, mask, &value, 1);
}

static void require_other_than(struct program *program, int argument, u32 value) {
    load(program, offset_of_argument(argument));
    emit_test(program, BPF_JEQ, value, 0, 1);
    emit_return(program, SECCOMP_RET_ALLOW);
}

static void require_pointer(struct program *program, int argument) {
    load(program, offset_of_argument(argument));
    emit_test(program, BPF_JEQ, 0, 0, 3);
    load(program, offset_of_argument(argument) + sizeof(u32));
    emit_test(program, BPF_JEQ, 0, 0, 1);
    emit_return(program, SECCOMP_RET_ALLOW);
}

static void require_positive(struct program *program, int argument) {
    const u32 sign_bit = 1U << 31;
    require_other_than(program, argument, 0);
    require_value(program, argument, sign_bit, 0);
}

static void require_warped_clock(struct program *program, int argument) {
    u32 ids[WARPED_CLOCK_ROOM];
    size_t count = 0;
    for (u32 clock = 0; clock < WARPED_CLOCK_ROOM; clock++) {
        if (has_bit(program->settings->clocks, clock)) {
            ids[count] = clock;
            count++;
        }
    }
    require_one_of(program, argument, ALL_BITS, ids, count);
}

static bool has_spans(const struct program *program) {
    return warps_spans(program->settings->clocks);
}

/* In the other operations, the timeout's argument means something else. */
static void require_timed_futex(struct program *program, int argument) {
    static const u32 on_any_clock[] = {FUTEX_WAIT, FUTEX_LOCK_PI, FUTEX_WAIT_BITSET, FUTEX_WAIT_REQUEUE_PI,
                                       FUTEX_LOCK_PI_ON_ANY_CLOCK};
    static const u32 on_wall_clock[] = {FUTEX_LOCK_PI, FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME,
                                        FUTEX_WAIT_REQUEUE_PI | FUTEX_CLOCK_REALTIME,
                                        FUTEX_LOCK_PI_ON_ANY_CLOCK | FUTEX_CLOCK_REALTIME};
    if (has_spans(program)) {
        require_one_of(program, argument, FUTEX_OPERATION_BITS, on_any_clock, LENGTH_OF(on_any_clock));
    } else {
        require_one_of(program, argument, FUTEX_OPERATION_BITS | FUTEX_CLOCK_REALTIME, on_wall_clock,
                       LENGTH_OF(on_wall_clock));
    }
}

/* These add the conditions of a syscall's block. They return false if the syscall is never to be stopped. */

static bool describe_timeout(struct program *program, const struct time_arguments *times) {
    if (times->meaning == MEANING_BY_FLAG && !has_spans(program)) {
        require_value(program, times->flags, FLAG_OF_DEADLINE, FLAG_OF_DEADLINE);
    }
    return has_spans(program) || times->meaning != MEANING_SPAN;
}

static bool describe_wait(struct program *program, const struct time_arguments *times) {
    if (times->meaning == MEANING_BY_FUTEX_OPERATION) {
        require_timed_futex(program, times->flags);
    }
    if (times->format == TIME_AS_MILLISECONDS) {
        require_positive(program, times->time);
    } else {
        require_pointer(program, times->time);
    }
    if (times->clock != 0) {
        require_warped_clock(program, times->clock);
    }
    return describe_timeout(program, times);
}

static bool describe_by_role(struct program *program, const struct time_arguments *times) {
    static const u32 timeout_options[] = {RECEIVE_TIMEOUT, SEND_TIMEOUT, WIDE_RECEIVE_TIMEOUT, WIDE_SEND_TIMEOUT};
    switch (times->role) {
    case ROLE_READ_CLOCK:
        if (times->clock != 0) {
            require_warped_clock(program, times->clock);
            require_other_than(program, 3, ASKS_FOR_TRUE_TIME);
        }
        return true;
    case ROLE_WAIT:
        return describe_wait(program, times);
    case ROLE_TIMER:
        /* A step must know whether a POSIX timer is still set for a date. */
        return (times->timer_kind == TIMER_KIND_POSIX && times->time != 0) || describe_timeout(program, times);
    case ROLE_SOCKET_TIMEOUT:
        require_value(program, 2, ALL_BITS, SOL_SOCKET);
        require_one_of(program, 3, ALL_BITS, timeout_options, LENGTH_OF(timeout_options));
        return has_spans(program);
    case ROLE_READ_STAMPS:
        return program->settings->warps_files;
    case ROLE_SET_STAMPS:
        require_pointer(program, times->time);
        return program->settings->warps_files;
    default:
        return times->role != ROLE_NONE;
    }
}

static bool describe_source_of_bytes(struct program *program, enum known_syscall which) {
    switch (which) {
    case KNOWN_READ:
        if (!program->settings->has_seed) {
            require_value(program, 3, ALL_BITS, sizeof(u64)); /* as of a timerfd */
        }
        return program->settings->has_seed || program->settings->is_steered;
    case KNOWN_GETRANDOM:
    case KNOWN_PREAD64:
    case KNOWN_PREADV:
    case KNOWN_PREADV2:
    case KNOWN_READV:
    case KNOWN_SENDFILE:
    case KNOWN_SENDFILE64:
    case KNOWN_SPLICE:
        return program->settings->has_seed;
    default:
        return false;
    }
}

static bool describe(struct program *program, enum known_syscall which) {
    static const u32 socket_operations[] = {SYS_SETSOCKOPT, SYS_GETSOCKOPT, SYS_RECVMMSG};
    static const u32 ways_to_trace[] = {PTRACE_TRACEME, PTRACE_ATTACH, PTRACE_SEIZE};
    struct time_arguments times = time_arguments_of(which);
    switch (which) {
    case KNOWN_SOCKETCALL:
        require_one_of(program, 1, ALL_BITS, socket_operations, LENGTH_OF(socket_operations));
        return has_spans(program);
    case KNOWN_IPC:
        require_value(program, 1, IPC_OPERATION_BITS, IPC_SEMTIMEDOP);
        return describe_wait(program, &times);
    case KNOWN_PRCTL:
        require_value(program, 1, ALL_BITS, PR_SET_SECCOMP);
        return has_spans(program);
    case KNOWN_SECCOMP:
        require_value(program, 1, ALL_BITS, SECCOMP_SET_MODE_FILTER);
        require_pointer(program, 3);
        return has_spans(program);
    case KNOWN_OLD_SELECT:
    case KNOWN_SETNS:
        return has_spans(program);
    case KNOWN_IOCTL:
        require_value(program, 2, ALL_BITS, RTC_SET_TIME);
        return true;
    case KNOWN_PTRACE:
        require_one_of(program, 1, ALL_BITS, ways_to_trace, LENGTH_OF(ways_to_trace));
        return true;
    case KNOWN_CLONE:
        require_value(program, 1, CLONE_UNTRACED, CLONE_UNTRACED);
        return true;
    case KNOWN_TIMER_CREATE:
    case KNOWN_TIMER_DELETE:
    case KNOWN_TIMERFD_CREATE:
        return true;
    default:
        return describe_by_role(program, &times) ||
               (times.role == ROLE_NONE && describe_source_of_bytes(program, which));
    }
}

static void add_block(struct program *program, enum known_syscall which, enum abi abi) {
    u16 start = program->length;
    emit_test(program, BPF_JEQ, number_of_syscall(which, abi), 0, 0);
    if (!has_syscall(abi, which) || !describe(program, which)) {
        program->length = start;
        return;
    }
    emit_return(program, STOP);
    program->code[start].jf = program->length - start - 1;
}

static void add_abi(struct program *program, enum abi abi, u32 architecture) {
    load(program, offsetof(struct seccomp_data, arch));
    emit_test(program, BPF_JEQ, architecture, 1, 0);
    u16 jump = program->length;
    emit_statement(program, BPF_JMP | BPF_JA, 0);
    load(program, offsetof(struct seccomp_data, nr));
    /* The table lacks x32's numbers, by which a program could set the clock. */
    emit_test(program, BPF_JSET, X32_SYSCALL_BIT, 0, 1);
    emit_return(program, SECCOMP_RET_ERRNO | ENOSYS);
    for (enum known_syscall which = KNOWN_NONE + 1; which < KNOWN_SYSCALL_COUNT; which++) {
        add_block(program, which, abi);
    }
    emit_return(program, SECCOMP_RET_ALLOW);
    program->code[jump].k = program->length - jump - 1;
}

struct sock_fprog warp_filter(const struct settings *settings) {
    struct program program = {.code = allocate(BPF_MAXINSNS * sizeof(struct sock_filter)), .settings = &settings->warp};
#ifdef __aarch64__
    add_abi(&program, ABI_NATIVE, AUDIT_ARCH_AARCH64);
#else
    add_abi(&program, ABI_NATIVE, AUDIT_ARCH_X86_64);
    add_abi(&program, ABI_COMPAT, AUDIT_ARCH_I386);
#endif
    emit_return(&program, SECCOMP_RET_ERRNO | ENOSYS);
    return (struct sock_fprog){.len = program.length, .filter = program.code};
}
