#include "tracer/process/attach.h"

#include <unistd.h>

#include "tracer/base/clock.h"
#include "tracer/process/detach.h"
#include "tracer/process/freeze.h"
#include "tracer/process/lifecycle.h"
#include "tracer/process/seize.h"
#include "tracer/target/proc.h"

enum { MOST_TRIES = 20, PAUSE_BETWEEN_TRIES = MILLISECOND };

/* Returns whether a feature wants another try. There may be several address spaces, since the process can fork. */
static bool offer_spaces_to_features(struct session *session, int try) {
    bool wants_more = false;
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->intent != INTENT_ATTACH || task->space == NULL || !is_held(task) || task->space->last_try == try) {
            continue;
        }
        task->space->last_try = try;
        FOR_EACH_FEATURE_WITH(feature, session, on_attach) {
            wants_more |= feature->on_attach(session, task, try < MOST_TRIES);
        }
    }
    return wants_more;
}

static void let_run_for_a_moment(struct session *session) {
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->intent == INTENT_ATTACH && is_held(task)) {
            let_run(session, task);
        }
    }
    pause_for(PAUSE_BETWEEN_TRIES);
    freeze(session);
}

/* Returns how many threads the process has. */
static u32 announce_spaces(struct session *session, int pid) {
    u32 threads = 0;
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->intent != INTENT_ATTACH || task->space == NULL || is_exiting(task)) {
            continue;
        }
        if (task->tracee.pid == pid) {
            threads++;
        }
        if (!task->space->is_attached) {
            task->space->is_attached = true;
            CALL_FEATURES(after_attach, session, task);
        }
    }
    return threads;
}

static void begin_following(struct session *session) {
    if (session->started_at == 0) {
        session->started_at = now();
    }
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->intent != INTENT_ATTACH) {
            continue;
        }
        end_attach(task);
        if (is_held(task)) {
            let_run(session, task);
        }
        detach_if_unwanted(session, task);
    }
}

static enum problem ask_features(struct session *session, int pid) {
    FOR_EACH_FEATURE_WITH(feature, session, before_attach) {
        enum problem problem = feature->before_attach(session, pid);
        if (problem != PROBLEM_NONE) {
            return problem;
        }
    }
    return PROBLEM_NONE;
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
    enum problem problem = ask_features(session, pid);
    if (problem != PROBLEM_NONE) {
        link_tell_trouble(link, &refused.program, (struct trouble){.problem = problem});
        link_tell(link, MESSAGE_ATTACHED, &attached, sizeof attached);
        return;
    }
    if (!seize_and_freeze(session, pid, &refused.why)) {
        detach_chosen_tasks(session);
        link_tell(link, MESSAGE_REFUSED, &refused, sizeof refused);
        return;
    }
    for (int try = 1; offer_spaces_to_features(session, try) && try < MOST_TRIES; try++) {
        let_run_for_a_moment(session);
    }
    attached.threads = announce_spaces(session, pid);
    begin_following(session);
    if (session->awaits_attaches) {
        session->all_watched_at = now();
    }
    link_tell(link, MESSAGE_ATTACHED, &attached, sizeof attached);
}
