#include "tracer/process/seize.h"

#include <errno.h>
#include <unistd.h>

#include "tracer/base/clock.h"
#include "tracer/process/freeze.h"
#include "tracer/process/lifecycle.h"
#include "tracer/process/signals.h"
#include "tracer/process/spaces.h"
#include "tracer/process/stops.h"
#include "tracer/target/proc.h"

/* A thread that is ending, or is taking over its leader's id in an exec, gives the same error as one that we may not
 * trace. So we believe a refusal only if it lasts. */
enum { MOST_REFUSALS = 40, PAUSE_AFTER_REFUSAL = 500 * MICROSECOND };

/* A round that finds a new thread also stops all that we have seized, so the process soon runs out of ways to start
 * more. */
enum { MOST_ROUNDS = 10000 };

struct round {
    bool has_changed; /* so another round must follow */
    bool was_refused;
    bool is_hopeless;
    struct failed_message refusal;
};

struct seizure {
    int tid;
    long options;
};

static int try_to_seize(void *argument) {
    const struct seizure *seizure = argument;
    if (ptrace(PTRACE_SEIZE, seizure->tid, 0, seizure->options) != 0) {
        return errno;
    }
    return 0;
}

static void add_thread(struct session *session, int pid, int tid) {
    struct task *stale = find_task(&session->tasks, tid);
    if (stale != NULL) {
        remove_task(session, stale);
    }
    struct task *sibling = first_task(&session->tasks);
    while (sibling != NULL && (sibling->tracee.pid != pid || sibling->space == NULL)) {
        sibling = next_task(sibling);
    }
    struct task *task = add_task(&session->tasks, tid);
    task->tracee.pid = pid;
    begin_attach(task);
    if (sibling != NULL) {
        join_space(task, sibling->space);
    } else {
        enter_new_space(session, task);
    }
}

static void seize_thread(struct session *session, int pid, int tid, struct round *round) {
    /* An exec keeps out a new tracer until the other threads have gone, and those may be waiting for us. */
    struct seizure seizure = {.tid = tid, .options = session->ptrace_options};
    int error = run_until_tick(try_to_seize, &seizure);
    if (error != 0 && (has_ended(tid) || is_io_worker(tid))) {
        return;
    }
    int tracer = getpid();
    if (error != 0) {
        tracer = (int)status_number(tid, "TracerPid");
    }
    /* It is ours already if a seized thread has started it, or has exec'd and taken this id. */
    if (tracer == getpid()) {
        const struct task *known = find_task(&session->tasks, tid);
        if (error == 0 || known == NULL) {
            add_thread(session, pid, tid);
        }
        round->has_changed |= error == 0 || known == NULL;
    } else if (error == EINTR) {
        round->has_changed = true;
    } else if (tracer > 0) {
        round->is_hopeless = true;
        round->refusal = (struct failed_message){.failure = FAILURE_ALREADY_TRACED, .other_tracer = tracer};
    } else {
        round->was_refused = true;
        round->refusal = (struct failed_message){.failure = FAILURE_PTRACE, .error = error};
    }
}

/* A leader that we have seen ending may since have been replaced by a thread that we had not seized yet. */
static struct round seize_listed_threads(struct session *session, int pid) {
    struct round round = {0};
    DIR *threads = proc_list(pid, "task");
    if (threads == NULL) {
        return round;
    }
    for (int tid = next_number_in(threads); tid >= 0 && !round.is_hopeless; tid = next_number_in(threads)) {
        const struct task *known = find_task(&session->tasks, tid);
        if ((known == NULL && !is_io_worker(tid)) || (known != NULL && is_exiting(known) && tid == pid)) {
            seize_thread(session, pid, tid, &round);
        }
    }
    closedir(threads);
    return round;
}

static bool has_live_task(const struct session *session) {
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->intent == INTENT_ATTACH && !is_exiting(task)) {
            return true;
        }
    }
    return false;
}

/* An exec cannot go on until the threads that it has ended are collected. Other processes may have events for ever. */
static void handle_pending_events(struct session *session) {
    size_t turns = 2 * session->tasks.count + 1;
    while (turns > 0 && handle_any_event(session)) {
        turns--;
    }
}

bool seize_and_freeze(struct session *session, int pid, struct failed_message *failure) {
    *failure = (struct failed_message){.failure = FAILURE_GONE};
    int refusals = 0;
    for (int rounds = 0; rounds < MOST_ROUNDS && refusals < MOST_REFUSALS; rounds++) {
        struct round round = seize_listed_threads(session, pid);
        if (round.is_hopeless) {
            *failure = round.refusal;
            return false;
        }
        if (round.has_changed) {
            freeze(session);
            handle_pending_events(session);
        } else if (!round.was_refused && has_live_task(session)) {
            freeze(session); /* collecting may have let one go on to its next stop */
            return true;
        } else {
            refusals++;
            *failure = (struct failed_message){.failure = FAILURE_GONE};
            if (round.was_refused) {
                *failure = round.refusal;
            } else if (status_number(pid, "Threads") < 0) {
                return false;
            }
            handle_pending_events(session);
            pause_for(PAUSE_AFTER_REFUSAL);
        }
    }
    return false;
}
