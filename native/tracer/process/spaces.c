#include "tracer/process/spaces.h"

#include <stdlib.h>

#include "common/memory.h"
#include "tracer/target/proc.h"

void join_space(struct task *task, struct space *space) {
    task->space = space;
    space->users++;
}

void enter_new_space(struct session *session, struct task *task) {
    struct space *space = allocate(sizeof *space);
    struct registers registers;
    read_registers(task->tracee.tid, &registers);
    space->abi = registers.abi;
    space->program = describe_program(task->tracee.pid);
    join_space(task, space);
    CALL_FEATURES(on_new_space, session, task);
}

void enter_copy_of_space(struct task *task, const struct space *original) {
    struct space *space = allocate(sizeof *space);
    *space = *original;
    space->users = 0;
    space->program.pid = task->tracee.pid;
    join_space(task, space);
}

void leave_space(struct session *session, struct task *task) {
    struct space *space = task->space;
    if (space == NULL) {
        return;
    }
    CALL_FEATURES(on_leaving_space, session, task);
    task->space = NULL;
    space->users--;
    if (space->users == 0) {
        CALL_FEATURES(on_space_end, session, space);
        free(space);
    }
}
