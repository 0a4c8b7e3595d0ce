#include "tracer/process/attach.h"

#include <stdlib.h>
#include <unistd.h>

#include "tracer/base/clock.h"
#include "tracer/counting/accounts.h"
#include "tracer/hooking/identity.h"
#include "tracer/process/detach.h"
#include "tracer/process/freeze.h"
#include "tracer/process/seize.h"
#include "tracer/process/spaces.h"
#include "tracer/process/stops.h"
#include "tracer/process/untraced.h"
#include "tracer/target/proc.h"
#include "tracer/uring/feature.h"

enum { MOST_TRIES = 20, PAUSE_BETWEEN_TRIES = MILLISECOND };

/* The leader may have ended, and then only another thread shows the memory. */
static void plan_for_process(struct session *session, int pid) {
    DIR *threads = proc_list(pid, "task");
    if (threads == NULL) {
        return;
    }
    int tid = next_number_in(threads);
    while (tid >= 0 && has_ended(tid)) {
        tid = next_number_in(threads);
    }
    closedir(threads);
    plan_ahead(&session->patcher, tid);
}

/* Nothing may run the vDSO while it is patched, and whatever is patched must be restored. */
static enum problem why_not_now(const struct session *session, const struct task *chosen) {
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->space == chosen->space && !is_at_rest(session, task)) {
            return PROBLEM_UNSTOPPABLE;
        }
    }
    if (has_untraced_sharer(&session->tasks, chosen)) {
        return PROBLEM_SHARES_MEMORY;
    }
    return PROBLEM_NONE;
}

/* Any stopped thread can make the set-up's syscalls, but the spawner is known to have our seccomp filters. */
static struct task *best_thread_for_set_up(const struct session *session, struct task *any) {
    struct task *spawner = find_task(&session->tasks, session->context.settings.spawner);
    if (spawner != NULL && spawner->space == any->space && spawner->is_held) {
        return spawner;
    }
    return any;
}

static void try_to_hook(struct session *session, struct task *chosen, bool can_try_again) {
    struct space *space = chosen->space;
    space->program = describe_program(space->program.pid);
    enum problem problem = why_not_now(session, chosen);
    if (problem != PROBLEM_NONE) {
        /* The usual sharer is a vfork's parent or child, which soon has memory of its own. */
        space->hook =
            (struct installed_hook){.trouble.problem = problem, .should_try_again = problem == PROBLEM_SHARES_MEMORY};
        return;
    }
    struct thread_list threads = list_held_threads(&session->tasks, space);
    hook_space(session, chosen, threads, can_try_again);
    free((void *)threads.tids);
    identify_running_threads(&session->tasks, space);
}

static bool awaits_hook(const struct space *space) {
    return !is_hooked(space) && (space->hook.trouble.problem == PROBLEM_NONE || space->hook.should_try_again);
}

/* Returns whether another try is wanted. There may be several address spaces, as the process can fork meanwhile. */
static bool hook_all_spaces(struct session *session, int try) {
    bool wants_more = false;
    FOR_EACH_TASK (task, &session->tasks) {
        struct space *space = task->space;
        if (task->is_joining && space != NULL && task->is_held && awaits_hook(space) && space->last_try != try) {
            space->last_try = try;
            try_to_hook(session, best_thread_for_set_up(session, task), try < MOST_TRIES);
            wants_more |= space->hook.should_try_again;
        }
    }
    return wants_more;
}

static void report_and_watch(struct session *session, struct task *task) {
    struct space *space = task->space;
    if (!is_hooked(space) && space->hook.trouble.problem == PROBLEM_NONE) {
        space->hook.trouble.problem = PROBLEM_UNSTOPPABLE;
    }
    if (!is_hooked(space)) {
        report_trouble(session, space, space->hook.trouble);
    }
    start_metering(space);
    if (session->context.settings.watches_syscalls) {
        find_polled_urings(session, task);
    }
}

static void let_run_for_a_moment(struct session *session) {
    thaw(session);
    pause_for(PAUSE_BETWEEN_TRIES);
    FOR_EACH_TASK (task, &session->tasks) {
        task->must_rest = task->is_joining;
    }
    freeze(session);
}

/* Returns how many threads the process has. */
static u32 finish_joining(struct session *session, int pid) {
    u32 threads = 0;
    FOR_EACH_TASK (task, &session->tasks) {
        bool has_joined = task->is_joining && task->space != NULL && !task->is_exiting;
        task->is_joining = false;
        if (has_joined && task->tracee.pid == pid) {
            threads++;
        }
        if (has_joined && !task->space->is_reported) {
            task->space->is_reported = true;
            report_and_watch(session, task);
        }
    }
    if (session->started_at == 0) {
        session->started_at = now();
    }
    thaw(session);
    FOR_EACH_TASK (task, &session->tasks) {
        hold_if_unwanted(session, task);
    }
    return threads;
}

static bool is_ours_already(const struct session *session, int pid) {
    return find_task(&session->tasks, pid) != NULL || status_number(pid, "TracerPid") == getpid();
}

void prepare_for_attaches(struct session *session) {
    session->root_pid = session->context.settings.pid;
    session->awaits_attaches = true;
    signal(SIGCHLD, SIG_DFL);
    /* A SIGKILL for vdsoscope's process group then leaves us to restore the processes. Python passes on the rest. */
    setpgid(0, 0);
}

void attach(struct session *session, int pid) {
    struct link *link = &session->context.link;
    struct attached_message attached = {.pid = pid};
    if (is_ours_already(session, pid)) {
        link_tell(link, MESSAGE_ATTACHED, &attached, sizeof attached);
        return;
    }
    struct refused_message refused = {.program = describe_program(pid)};
    plan_for_process(session, pid);
    enum problem problem = why_not_stop(&session->patcher.guard, pid);
    if (problem != PROBLEM_NONE) {
        link_tell_trouble(link, &refused.program, (struct trouble){.problem = problem});
        link_tell(link, MESSAGE_ATTACHED, &attached, sizeof attached);
        return;
    }
    if (!seize_and_freeze(session, pid, &refused.why)) {
        detach_resting_tasks(session);
        link_tell(link, MESSAGE_REFUSED, &refused, sizeof refused);
        return;
    }
    for (int try = 1; hook_all_spaces(session, try) && try < MOST_TRIES; try++) {
        let_run_for_a_moment(session);
    }
    attached.threads = finish_joining(session, pid);
    if (session->awaits_attaches) {
        session->all_watched_at = now();
    }
    link_tell(link, MESSAGE_ATTACHED, &attached, sizeof attached);
}
