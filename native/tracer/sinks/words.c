#include "tracer/sinks/words.h"

const char *kind_name(enum kind kind) {
    static const char *const names[KIND_COUNT] = {
        [KIND_VDSO] = "vdso",       [KIND_HIDDEN] = "syscall", [KIND_VSYSCALL] = "vsyscall",
        [KIND_SYSCALL] = "syscall", [KIND_URING] = "io_uring",
    };
    return names[kind];
}

static void put_name_or_prefixed(struct line *line, const struct names *names, enum name_table table, u32 number,
                                 const char *prefix) {
    if (name_of(names, table, number) == NULL) {
        put_text(line, prefix);
    }
    put_name(line, names, table, number);
}

void put_event_name(struct line *line, const struct names *names, const struct record *record) {
    if (record->kind == KIND_SYSCALL) {
        put_name_or_prefixed(line, names, syscall_table_of(record->syscall.abi), record->syscall.number, "syscall_");
    } else if (record->kind == KIND_URING) {
        put_name_or_prefixed(line, names, NAME_TABLE_OPCODE, record->uring.opcode, "op_");
    } else {
        put_name(line, names, NAME_TABLE_FUNCTION, record->call.function);
    }
}

bool has_clock(const struct record *record) {
    if (record->kind == KIND_SYSCALL) {
        return record->syscall.has_clock;
    }
    return has_values(record->kind) && takes_clock(record->call.function);
}

void put_clock_name(struct line *line, const struct names *names, const struct record *record) {
    if (record->kind == KIND_SYSCALL) {
        put_name(line, names, NAME_TABLE_CLOCK, record->syscall.clock);
    } else {
        put_name(line, names, NAME_TABLE_CLOCK, record->call.clock.clock);
    }
}

void put_stack_lines(struct line *line, const struct stack_texts *stack) {
    for (u32 i = 0; i < stack->depth; i++) {
        put_text(line, stack->frames[i]);
    }
}
