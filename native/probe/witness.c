/* Have the kernel report every syscall made outside the gate, then make it through the gate. */
#include "probe.h"

volatile char watching; /* also Syscall User Dispatch's selector, where 1 means block */
static u32 seen[16], seen_count;

static void on_sigsys(int signal, void *info, void *context) {
    (void)signal;
    static const u8 places[] = CONTEXT_ARGUMENTS;
    long *registers = context, arguments[6];
    int number = *(int *)((char *)info + 8 + 2 * sizeof(word)); /* si_syscall */
    if (watching && seen_count < COUNT(seen)) seen[seen_count++] = number;
    for (int i = 0; i < 6; i++) arguments[i] = registers[places[i]];
    registers[CONTEXT_RESULT] = gate_syscall(number, arguments);
}

long install_filter(const struct filter *code, u16 length) {
    enum { PR_SET_SECCOMP = 22, PR_SET_NO_NEW_PRIVS = 38, SECCOMP_MODE_FILTER = 2 };
    struct {
        u16 length;
        const struct filter *code;
    } program = {length, code};
    SYS(prctl, PR_SET_NO_NEW_PRIVS, 1);
    return SYS(prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, (long)&program);
}

long dispatch_syscalls(volatile char *selector) {
    enum { PR_SET_SYSCALL_USER_DISPATCH = 59 };
    return SYS(prctl, PR_SET_SYSCALL_USER_DISPATCH, 1, (long)gate_start, gate_end - gate_start, (long)selector);
}

long witness_arm(long kind) {
    enum { LOAD = 0x20, IF_EQUAL = 0x15, IF_AT_LEAST = 0x35, RETURN = 0x06 };
    const struct filter plain[] = {
        {LOAD, 0, 0, 0}, {IF_EQUAL, 0, 1, NR_ptrace}, {RETURN, 0, 0, 0x50001}, {RETURN, 0, 0, 0x7fff0000}};
    if (kind == SETTING_FILTER) return install_filter(plain, COUNT(plain)); /* one denial, as a container's has many */
    if (kind == SETTING_PTRACE) return become_traced();
    long error = on_signal(31, on_sigsys);
    if (error || kind == SETTING_SUD) return error ?: dispatch_syscalls(&watching);
    const struct filter code[] = {
        {LOAD, 0, 0, 12}, /* the instruction pointer's upper half */
        {IF_EQUAL, 0, 4, (u64)(word)gate_start >> 32},
        {LOAD, 0, 0, 8},
        {IF_AT_LEAST, 0, 2, (u32)(word)gate_start},
        {IF_AT_LEAST, 1, 0, (u32)(word)gate_end},
        {RETURN, 0, 0, 0x7fff0000}, /* allow */
        {RETURN, 0, 0, 0x00030000}, /* trap */
    };
    return install_filter(code, COUNT(code));
}

u32 witness_take(u32 *numbers, u32 room) {
    u32 count = seen_count < room ? seen_count : room;
    memcpy(numbers, seen, count * sizeof *seen);
    seen_count = 0;
    return count;
}
