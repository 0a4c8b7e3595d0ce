#include "tracer/counting/origins.h"

#include "tracer/target/frames.h"

static bool can_unwind(const struct session *session, const struct task *task) {
    return has_mode(&session->context, MODES_THAT_UNWIND) && is_hooked(task->space);
}

static struct walk_start start_at(const struct task *task, const struct registers *registers) {
    return (struct walk_start){
        .tid = task->tracee.tid,
        .space = task->space->hook.slot,
        .is_32_bit = registers->abi == ABI_COMPAT,
        .address = program_counter(registers),
        .stack_pointer = stack_pointer(registers),
        .frame_pointer = frame_pointer(registers),
        .thread_pointer = thread_pointer_of(task->tracee.tid, registers),
    };
}

struct origin origin_of_call(struct session *session, const struct task *task, struct registers registers) {
    if (!can_unwind(session, task) || !emulate_return(task->tracee.tid, &registers)) {
        return (struct origin){0};
    }
    struct walk_start start = start_at(task, &registers);
    return walk_from_outside(&session->context, task->space->hook.region, &start);
}

struct origin origin_of_syscall(struct session *session, const struct task *task) {
    struct registers registers;
    if (!can_unwind(session, task) || !read_registers(task->tracee.tid, &registers)) {
        return (struct origin){0};
    }
    struct walk_start start = start_at(task, &registers);
    start.link = link_register(&registers);
    start.is_syscall = true;
    return walk_from_outside(&session->context, task->space->hook.region, &start);
}
