#include "tracer/counting/origins.h"

#include "tracer/target/frames.h"

static bool can_unwind(const struct session *session, const struct task *task) {
    return has_mode(&session->context, MODES_THAT_UNWIND) && is_hooked(task->space);
}

static struct walk_start start_at(const struct task *task, const struct registers *registers) {
    return (struct walk_start){
        .space = task->space->hook.slot,
        .is_32_bit = registers->abi == ABI_COMPAT,
        .address = program_counter(registers),
        .stack_pointer = stack_pointer(registers),
        .frame_pointer = frame_pointer(registers),
        .thread_pointer = thread_pointer_of(task->tracee.tid, registers),
    };
}

/* While the main thread waits for Python, so does every task that stops. */
static struct origin walk_stack_of(struct session *session, const struct task *task, struct walk_start start) {
    struct inquiry inquiry = {
        .context = &session->context, .region = task->space->hook.region, .tid = task->tracee.tid};
    start.may_ask = session->context.settings.awaits_walks;
    return walk_from_outside(&inquiry, &start);
}

struct origin origin_of_call(struct session *session, const struct task *task, struct registers registers) {
    if (!can_unwind(session, task) || !emulate_return(task->tracee.tid, &registers)) {
        return (struct origin){0};
    }
    struct walk_start start = start_at(task, &registers);
    return walk_stack_of(session, task, start);
}

struct origin origin_of_syscall(struct session *session, const struct task *task) {
    struct registers registers;
    if (!can_unwind(session, task) || !read_registers(task->tracee.tid, &registers)) {
        return (struct origin){0};
    }
    struct walk_start start = start_at(task, &registers);
    start.link = link_register(&registers);
    start.is_syscall = true;
    return walk_stack_of(session, task, start);
}
