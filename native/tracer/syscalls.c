/* Syscall stops: for --all, and for the calls made in place of a hidden vDSO. */
#include "tracer.h"

#include <sys/prctl.h>
#include <sys/syscall.h>

bool counter_forbidden;

/* Into the ring that the task's vDSO calls use, which keeps the two in order. */
void log_event(struct task *task, struct record *record) {
    static struct region *own;
    bool clocked = record->kind == KIND_SYSCALL || (record->kind == KIND_HIDDEN && takes_clock(record->function));
    struct key key = {
        clocked ? record->clock : NO_CLOCK, record->kind, record->function, record->pid, record->tid, 0, 0};
    tally(key, 1, record->kind == KIND_HIDDEN);
    if (!(options.mode & MODE_LOG)) return;
    struct region *region = (task->space ? task->space->region : NULL) ?: own ?: (own = open_region(0, -1));
    if (!region) return;
    record->time += region->clock_offset;
    struct arena *arena = region->arena;
    struct record *to;
    u32 ticket;
    for (u64 start = now(); !(to = reserve(arena, &ticket)); usleep(200)) {
        if (options.pid || arena->gave_up == LOAD(arena->tail) + 1) return;
        if (now() - start < PATIENCE) continue;
        arena->gave_up = LOAD(arena->tail) + 1;
        return;
    }
    memcpy(&to->pid, &record->pid, sizeof *to - offsetof(struct record, pid));
    STORE(to->ticket, ticket);
}

static i64 number_at(const struct task *task, word address, size_t width) {
    i64 value = 0;
    peek(task->tid, address, &value, width);
    return width == 4 ? (i32)value : value;
}

/* As the hook's take_outputs() does for a vDSO call. */
static void take_outputs(const struct task *task, struct record *record) {
    const u64 *arguments = task->call.arguments;
    u32 function = record->function;
    word a = arguments[takes_clock(function)], b = takes_clock(function) ? 0 : arguments[1];
    size_t width = task->call.abi == NATIVE || function == F_GETTIME64 || function == F_GETRES64 ? 8 : 4;
    record->clock = takes_clock(function) ? (i32)arguments[0] : 0;
    record->flags |= (a ? HAS_FIRST : 0) | (b ? HAS_SECOND : 0);
    if (function == F_GETRANDOM) record->first = b, record->second = (u32)arguments[2];
    if (function == F_GETRANDOM || function == F_TIME || record->result || !(options.mode & MODE_LOG)) return;
    if (function == F_GETCPU) {
        record->first = a ? number_at(task, a, 4) : 0, record->second = b ? number_at(task, b, 4) : 0;
        return;
    }
    if (a) record->first = number_at(task, a, width), record->second = number_at(task, a + width, width);
    if (b) record->clock = (u16)number_at(task, b, 4) | (u32)number_at(task, b + 4, 4) << 16;
}

void end_syscall(struct task *task, bool returned, i64 result) {
    if (!task->call.open) return;
    task->call.open = false;
    const struct name *name = name_of(NAMES_SYSCALL + task->call.abi, task->call.number);
    struct record record = {.pid = task->pid, .tid = task->tid, .time = task->call.time, .result = result};
    record.duration = now() - record.time, record.flags = returned ? TIMED : NO_RESULT;
    if (options.no_vdso && name && name->function < FUNCTIONS) {
        record.kind = KIND_HIDDEN, record.function = name->function, record.flags |= FELL;
        take_outputs(task, &record);
        if (options.watched >> name->function & 1) log_event(task, &record);
    } else if (options.all && (name ? name->wanted : options.unnamed)) {
        record.kind = KIND_SYSCALL, record.function = task->call.number, record.clock = task->call.abi;
        log_event(task, &record);
    }
    if (options.all && returned && task->call.number >= NR_URING_SETUP && task->call.number <= NR_URING_REGISTER)
        after_uring_call(task, result);
}

/* We begin to stop at syscalls only once the command runs, but strace shows the execve that starts it. */
void first_exec(struct task *task) {
    task->call.open = options.all, task->call.abi = NATIVE, task->call.number = SYS_execve, task->call.time = now();
}

struct stop {
    u8 kind;
    u32 arch;
    u64 pc, sp, value, arguments[6];
    u32 data;
};

/* The hook shows it, as the vDSO call that it is. On i386 libc's own syscalls pass through the vDSO too. */
static bool is_fallback(const struct task *task, const struct stop *stop, const struct name *name) {
    const struct space *space = task->space;
    word pc = stop->pc;
    if (!space || !space->code || name->function >= FUNCTIONS || !(space->covered >> name->function & 1)) return false;
    if (space->gate && pc - space->gate < 32) pc = (u32)number_at(task, stop->sp + 12, 4);
    return pc - space->vdso < space->vdso_size || pc - space->code < CODE_SIZE;
}

static void begin_syscall(struct task *task, const struct stop *stop) {
    enum { AUDIT_64BIT = 0x80000000 };
    task->call.number = stop->value, task->call.time = now();
    task->call.abi = stop->arch & AUDIT_64BIT ? NATIVE : COMPAT;
    u64 *arguments = task->call.arguments;
    for (int i = 0; i < 6; i++) arguments[i] = task->call.abi == COMPAT ? (u32)stop->arguments[i] : stop->arguments[i];
    const struct name *name = name_of(NAMES_SYSCALL + task->call.abi, task->call.number);
    task->call.open = !name || !is_fallback(task, stop, name);
    if (!name || !options.all) return;
    if (task->call.number == NR_URING_ENTER) before_submission(task);
    if (!strcmp(name->text, "close")) drop_rings(task->pid, arguments[0] & 0x7fffffff);
    bool is_prctl = !strcmp(name->text, "prctl");
    if (!strcmp(name->text, "seccomp") ||
        (is_prctl && (arguments[0] == PR_SET_SECCOMP || arguments[0] == PR_SET_TSC))) {
        counter_forbidden = true;
        if (task->space && task->space->region) task->space->region->arena->counter_safe = 0;
    }
}

static void on_filter(struct task *task, const struct stop *stop) {
    const struct name *name = name_of(NAMES_SYSCALL + NATIVE, stop->value);
    if (stop->data == OUR_FILTER && name && name->wanted && name->function < FUNCTIONS) {
        struct record record = {.pid = task->pid, .tid = task->tid, .time = now(), .kind = KIND_VSYSCALL};
        record.function = name->function, record.flags = NO_RESULT;
        log_event(task, &record);
    }
#ifdef __x86_64__
    /* The program's own filter asks for a tracer. Without one, the syscall would fail. */
    registers r;
    if (stop->data != OUR_FILTER && get_registers(task->tid, &r) >= 0)
        r.orig_rax = -1, r.rax = -ENOSYS, set_registers(task->tid, &r);
#endif
}

void on_syscall(struct task *task) {
    const int GET_SYSCALL_INFO = 0x420e;
    enum { ENTRY = 1, EXIT, FILTER };
    struct stop stop;
    if (ptrace(GET_SYSCALL_INFO, task->tid, sizeof stop, &stop) <= 0) return;
    if (stop.kind == ENTRY) begin_syscall(task, &stop);
    if (stop.kind == FILTER) on_filter(task, &stop);
    bool narrow_error = task->call.abi == COMPAT && (u32)stop.value > -4096u;
    if (stop.kind == EXIT) end_syscall(task, true, narrow_error ? (i32)stop.value : (i64)stop.value);
}
