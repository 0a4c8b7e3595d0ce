#include "tracer/target/filters.h"

#include <linux/filter.h>
#include <string.h>
#include <sys/ptrace.h>

#define GET_FILTER 0x420c

enum { SHIFT_MASK = 31 };

/* Classic BPF. The kernel has checked each filter, so every index is in range and every path ends in a return. */
struct machine {
    u32 a;
    u32 x;
    u32 memory[BPF_MEMWORDS];
};

static u32 load(const struct machine *machine, struct sock_filter step, const struct seccomp_data *syscall) {
    u32 value = step.k;
    if (BPF_MODE(step.code) == BPF_ABS) {
        memcpy(&value, (const u8 *)syscall + step.k, sizeof value);
    } else if (BPF_MODE(step.code) == BPF_MEM) {
        value = machine->memory[step.k];
    } else if (BPF_MODE(step.code) == BPF_LEN) {
        value = sizeof *syscall;
    }
    return value;
}

static u32 calculate(u32 operation, u32 left, u32 right) {
    switch (operation) {
    case BPF_ADD:
        return left + right;
    case BPF_SUB:
        return left - right;
    case BPF_MUL:
        return left * right;
    case BPF_DIV:
        return left / right;
    case BPF_AND:
        return left & right;
    case BPF_OR:
        return left | right;
    case BPF_XOR:
        return left ^ right;
    case BPF_LSH:
        return left << (right & SHIFT_MASK);
    case BPF_RSH:
        return left >> (right & SHIFT_MASK);
    default:
        return -left;
    }
}

static u32 steps_to_skip(struct sock_filter step, u32 left, u32 right) {
    u32 test = BPF_OP(step.code);
    if (test == BPF_JA) {
        return step.k;
    }
    if ((test == BPF_JEQ && left == right) || (test == BPF_JGT && left > right) || (test == BPF_JGE && left >= right) ||
        (test == BPF_JSET && (left & right) != 0)) {
        return step.jt;
    }
    return step.jf;
}

/* Returns how many steps to skip after this one. */
static u32 execute(struct machine *machine, struct sock_filter step, u32 operand, const struct seccomp_data *syscall) {
    switch (BPF_CLASS(step.code)) {
    case BPF_LD:
        machine->a = load(machine, step, syscall);
        break;
    case BPF_LDX:
        machine->x = load(machine, step, syscall);
        break;
    case BPF_ST:
        machine->memory[step.k] = machine->a;
        break;
    case BPF_STX:
        machine->memory[step.k] = machine->x;
        break;
    case BPF_ALU:
        machine->a = calculate(BPF_OP(step.code), machine->a, operand);
        break;
    case BPF_JMP:
        return steps_to_skip(step, machine->a, operand);
    default:
        if (BPF_MISCOP(step.code) == BPF_TXA) {
            machine->a = machine->x;
        } else {
            machine->x = machine->a;
        }
    }
    return 0;
}

static u32 run_filter(const struct sock_filter *step, const struct seccomp_data *syscall) {
    struct machine machine = {0};
    while (BPF_CLASS(step->code) != BPF_RET) {
        u32 operand = step->k;
        if (BPF_SRC(step->code) == BPF_X) {
            operand = machine.x;
        }
        if (BPF_CLASS(step->code) == BPF_ALU && BPF_OP(step->code) == BPF_DIV && operand == 0) {
            return SECCOMP_RET_KILL_THREAD;
        }
        step += 1 + execute(&machine, *step, operand, syscall);
    }
    if (BPF_RVAL(step->code) == BPF_A) {
        return machine.a;
    }
    return step->k;
}

bool is_seen_to_forbid(int tid, const struct seccomp_data *syscall) {
    struct sock_filter code[BPF_MAXINSNS];
    for (long index = 0; ptrace(GET_FILTER, tid, index, code) > 0; index++) {
        u32 action = run_filter(code, syscall) & SECCOMP_RET_ACTION_FULL;
        if (action != SECCOMP_RET_ALLOW && action != SECCOMP_RET_LOG) {
            return true;
        }
    }
    return false;
}
