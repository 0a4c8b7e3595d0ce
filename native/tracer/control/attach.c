#include "tracer/control/attach.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "tracer/base/memory.h"
#include "tracer/control/freeze.h"
#include "tracer/control/identity.h"
#include "tracer/control/spaces.h"
#include "tracer/control/stops.h"
#include "tracer/control/uring.h"
#include "tracer/target/proc.h"

/* False if there is no need: it has ended, or a thread that we have seized has started it. */
static bool seize(struct session *session, int tid) {
    if (ptrace(PTRACE_SEIZE, tid, 0, ptrace_options_for(&session->context.settings)) == 0) {
        return true;
    }
    struct failed_message failure = {.failure = FAILURE_PTRACE, .error = errno};
    int tracer = (int)status_number(tid, "TracerPid");
    if (tracer == getpid() || has_ended(tid)) {
        return false;
    }
    if (tracer > 0) {
        failure = (struct failed_message){.failure = FAILURE_ALREADY_TRACED, .other_tracer = tracer};
    }
    link_fail(&session->context.link, failure);
}

/* Whether any thread was new. */
static bool seize_threads(struct session *session, int pid) {
    DIR *threads = proc_list(pid, "task");
    if (threads == NULL) {
        return false;
    }
    bool has_found = false;
    for (int tid = next_number_in(threads); tid >= 0; tid = next_number_in(threads)) {
        if (find_task(&session->tasks, tid) != NULL || is_io_worker(tid) || !seize(session, tid)) {
            continue;
        }
        /* The leader may have ended, and then only another thread shows the memory. */
        if (session->tasks.first == NULL) {
            plan_ahead(&session->patcher, tid);
        }
        add_task(&session->tasks, tid)->tracee.pid = pid;
        has_found = true;
    }
    closedir(threads);
    return has_found;
}

static bool can_inject(const struct task *task) {
    return event_of(task->tracee.status) == PTRACE_EVENT_STOP;
}

/* A thread that is stopped, and if possible in no syscall and with no signal; NULL if none is stopped. */
static struct task *choose_thread(const struct session *session, int pid) {
    struct task *chosen = NULL;
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->tracee.pid == pid && task->is_held && (chosen == NULL || can_inject(task))) {
            chosen = task;
        }
    }
    return chosen;
}

static void hook_running_space(struct session *session, struct task *chosen) {
    int *tids = allocate(chosen->space->users * sizeof *tids);
    size_t count = 0;
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->space == chosen->space) {
            tids[count] = task->tracee.tid;
            count++;
        }
    }
    hook_space(session, chosen, tids, count);
    free(tids);
}

static void read_thread_pointer(const struct session *session, struct task *task) {
    struct registers registers;
    task->thread_pointer = 0;
    if (task->is_held && read_registers(task->tracee.tid, &registers)) {
        task->thread_pointer = thread_pointer_of(task->tracee.tid, &registers);
    }
    for (struct task *earlier = session->tasks.first; earlier != task; earlier = earlier->next) {
        if (earlier->space == task->space && earlier->thread_pointer == task->thread_pointer) {
            earlier->shares_thread_pointer = true;
            task->shares_thread_pointer = true;
        }
    }
}

static void identify_threads(const struct session *session, const struct space *space) {
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->space == space) {
            read_thread_pointer(session, task);
        }
    }
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->space == space) {
            give_slot_to_thread(task);
            publish_identity(task, task->thread_pointer, 0);
        }
    }
}

static void hook_process(struct session *session, int pid, bool is_frozen) {
    struct task *chosen = choose_thread(session, pid);
    if (chosen == NULL) {
        return;
    }
    enter_new_space(chosen);
    struct space *space = chosen->space;
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->tracee.pid == pid && task != chosen) {
            join_space(task, space);
            space->is_threaded = true;
        }
    }
    if (is_frozen && can_inject(chosen)) {
        hook_running_space(session, chosen);
    } else {
        space->hook.trouble.problem = PROBLEM_UNSTOPPABLE;
    }
    if (session->context.settings.watches_syscalls) {
        find_polled_urings(session, chosen);
    }
    if (space->hook.trouble.problem != PROBLEM_NONE) {
        report_trouble(session, space, space->hook.trouble);
    }
    identify_threads(session, space);
}

static void hook_all_processes(struct session *session, bool is_frozen) {
    /* Some tasks were born meanwhile, as threads or as processes. */
    FOR_EACH_TASK (task, &session->tasks) {
        task->tracee.pid = (int)status_number(task->tracee.tid, "Tgid");
    }
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->space == NULL) {
            hook_process(session, task->tracee.pid, is_frozen);
        }
    }
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->space == NULL) {
            leave_unhooked(session, task, PROBLEM_UNSTOPPABLE);
        }
    }
}

void attach(struct session *session, int pid) {
    session->root_pid = pid;
    session->is_attaching = true;
    signal(SIGCHLD, SIG_DFL);
    plan_ahead(&session->patcher, pid);
    /* A thread that is not yet seized can start another. */
    bool has_found = true;
    while (has_found) {
        has_found = seize_threads(session, pid);
    }
    if (session->tasks.first == NULL) {
        link_fail(&session->context.link, (struct failed_message){.failure = FAILURE_GONE});
    }
    hook_all_processes(session, freeze_cleanly(session));

    session->is_holding = false;
    session->is_attaching = false;
    struct attached_message message = {0};
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->tracee.pid == pid) {
            message.threads++;
        }
        if (task->is_held) {
            resume(session, task);
        }
    }
    link_tell(&session->context.link, MESSAGE_ATTACHED, &message, sizeof message);
}
