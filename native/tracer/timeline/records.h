/* What the features of this folder share: a syscall's name, and the record of its outcome. */
#ifndef TIMELINE_RECORDS_H
#define TIMELINE_RECORDS_H

#include "tracer/base/clock.h"
#include "tracer/process/session.h"

/* NULL if Python has sent none for that number. */
static inline const struct name *name_of_syscall(const struct session *session, const struct syscall *syscall) {
    return name_of(&session->context.names, syscall_table_of(syscall->abi), syscall->number);
}

/* Whether a vDSO function falls back to the syscall with this name. */
static inline bool has_vdso_function(const struct name *name) {
    return name != NULL && name->function != NO_FUNCTION;
}

/* The caller adds its kind, and what belongs to that kind. */
static inline struct record record_of_syscall(const struct task *task, struct syscall_outcome outcome) {
    struct record record = {.pid = task->tracee.pid, .tid = task->tracee.tid, .time = task->syscall.start_time};
    if (outcome.ending == SYSCALL_HAS_RETURNED) {
        record.flags = RECORD_HAS_RESULT | RECORD_HAS_DURATION;
        record.result = outcome.result;
        record.duration = now() - task->syscall.start_time;
    } else if (outcome.ending == SYSCALL_NEVER_RETURNS) {
        record.flags = RECORD_IS_UNFINISHED;
    }
    return record;
}

static inline bool at_every_syscall(const struct session *session, const struct task *task) {
    (void)session;
    (void)task;
    return true;
}

#endif
