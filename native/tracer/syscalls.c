/* Syscall stops: the calls made in place of a hidden vDSO. */
#include "tracer.h"

bool counter_forbidden;

/* Into the ring that the task's vDSO calls use, which keeps the two in order. */
void log_event(struct task *task, struct record *record) {
    static struct region *own;
    record->pid = task->pid, record->tid = task->tid;
    bool clocked = record->kind == KIND_SYSCALL || (record->kind == KIND_HIDDEN && takes_clock(record->function));
    struct key key = {clocked ? record->clock : NO_CLOCK, record->kind, record->function, task->pid, task->tid, 0, 0};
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
    if (!name || name->function >= FUNCTIONS || !(options.watched >> name->function & 1)) return;
    struct record record = {.time = task->call.time, .duration = now() - task->call.time, .result = result};
    record.flags = FELL | (returned ? TIMED : NO_RESULT);
    record.kind = KIND_HIDDEN, record.function = name->function;
    take_outputs(task, &record);
    log_event(task, &record);
}

void first_exec(struct task *task) { (void)task; }

void on_syscall(struct task *task) {
    enum { AUDIT_64BIT = 0x80000000, ENTRY = 1, EXIT = 2 };
    struct { u8 stop; u32 arch; u64 pc, sp, value, arguments[6], spare; } info;
    if (ptrace(0x420e /* PTRACE_GET_SYSCALL_INFO */, task->tid, sizeof info, &info) <= 0) return;
    if (info.stop == EXIT) end_syscall(task, true, task->call.abi == COMPAT && (u32)info.value > -4096u ? (i32)info.value : (i64)info.value);
    if (info.stop != ENTRY) return;
    task->call.open = true, task->call.number = info.value, task->call.time = now();
    task->call.abi = info.arch & AUDIT_64BIT ? NATIVE : COMPAT;
    for (int i = 0; i < 6; i++) task->call.arguments[i] = task->call.abi == COMPAT ? (u32)info.arguments[i] : info.arguments[i];
}
