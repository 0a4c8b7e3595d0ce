/* A witness finds out which syscalls a vDSO call makes. It has the kernel send SIGSYS for every syscall that is made
 * outside the probe's exempt code. The handler notes the syscall's number, and then makes the syscall from that code.
 */
#include "probe.h"

enum { SIGSYS = 31, SYSCALL_ARGUMENTS = 6, MOST_SEEN = 16 };
enum { PR_SET_SECCOMP = 22, PR_SET_NO_NEW_PRIVS = 38, PR_SET_SYSCALL_USER_DISPATCH = 59 };
enum { SECCOMP_MODE_FILTER = 2, PR_SYS_DISPATCH_ON = 1 };

/* The BPF instructions that the filters use, the offsets in struct seccomp_data that they load, and their verdicts. */
enum { BPF_LOAD = 0x20, BPF_IF_EQUAL = 0x15, BPF_IF_AT_LEAST = 0x35, BPF_RETURN = 0x06 };
enum { DATA_NUMBER = 0, DATA_PC_LOWER_HALF = 8, DATA_PC_UPPER_HALF = 12 };
enum { VERDICT_ALLOW = 0x7fff0000, VERDICT_TRAP = 0x30000, VERDICT_EPERM = 0x50001 };

/* The kernel's struct sock_filter. */
struct bpf_instruction {
    u16 code;
    u8 skip_if_true;
    u8 skip_if_false;
    u32 value;
};

/* The start of a siginfo_t, as the kernel fills it in for SIGSYS. */
struct sigsys_info {
    int signal;
    int error;
    int code;
    void *call_address;
    int syscall_number;
};

volatile char watching; /* this is also the selector of Syscall User Dispatch, where 1 means that syscalls trap */
static u32 seen[MOST_SEEN];
static u32 seen_count;

static void on_sigsys(int signal, void *info, void *context) {
    static const u8 argument_places[SYSCALL_ARGUMENTS] = CONTEXT_ARGUMENTS;
    (void)signal;
    int number = ((const struct sigsys_info *)info)->syscall_number;
    if (watching && seen_count < MOST_SEEN) {
        seen[seen_count] = number;
        seen_count++;
    }
    long *registers = context;
    long arguments[SYSCALL_ARGUMENTS];
    for (int i = 0; i < SYSCALL_ARGUMENTS; i++) {
        arguments[i] = registers[argument_places[i]];
    }
    registers[CONTEXT_RESULT] = exempt_syscall(number, arguments);
}

static long install_filter(const struct bpf_instruction *code, u16 length) {
    struct {
        u16 length;
        const struct bpf_instruction *code;
    } program = {length, code};
    SYS(prctl, PR_SET_NO_NEW_PRIVS, 1);
    return SYS(prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, (long)&program);
}

/* This filter stands for a container's. It denies one syscall, and allows the rest. */
static long install_container_filter(void) {
    const struct bpf_instruction code[] = {
        {BPF_LOAD, 0, 0, DATA_NUMBER},
        {BPF_IF_EQUAL, 0, 1, NR_ptrace},
        {BPF_RETURN, 0, 0, VERDICT_EPERM},
        {BPF_RETURN, 0, 0, VERDICT_ALLOW},
    };
    return install_filter(code, COUNT(code));
}

static long trap_by_seccomp(void) {
    const u64 start = (word)exempt_code_start;
    const u64 end = (word)exempt_code_end;
    const struct bpf_instruction code[] = {
        {BPF_LOAD, 0, 0, DATA_PC_UPPER_HALF},
        {BPF_IF_EQUAL, 0, 4, start >> 32}, /* trap if the pc is in another 4 GiB */
        {BPF_LOAD, 0, 0, DATA_PC_LOWER_HALF},
        {BPF_IF_AT_LEAST, 0, 2, (u32)start}, /* trap if it is before the exempt code */
        {BPF_IF_AT_LEAST, 1, 0, (u32)end},   /* trap if it is after the exempt code */
        {BPF_RETURN, 0, 0, VERDICT_ALLOW},
        {BPF_RETURN, 0, 0, VERDICT_TRAP},
    };
    return install_filter(code, COUNT(code));
}

static long trap_by_user_dispatch(void) {
    long start = (long)exempt_code_start;
    long size = (long)exempt_code_end - start;
    return SYS(prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, start, size, (long)&watching);
}

long witness_arm(long setting) {
    if (setting == SETTING_FILTER) {
        return install_container_filter();
    }
    if (setting == SETTING_PTRACE) {
        return become_traced();
    }
    long error = on_signal(SIGSYS, on_sigsys);
    if (error) {
        return error;
    }
    if (setting == SETTING_SUD) {
        return trap_by_user_dispatch();
    }
    return trap_by_seccomp();
}

u32 witness_take(u32 *numbers, u32 room) {
    u32 count = seen_count;
    if (count > room) {
        count = room;
    }
    memcpy(numbers, seen, count * sizeof *seen);
    seen_count = 0;
    return count;
}
