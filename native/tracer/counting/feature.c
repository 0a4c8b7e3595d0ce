#include "tracer/counting/feature.h"

#include "tracer/base/clock.h"
#include "tracer/target/proc.h"

/* The kernel adds up a process's threads at each reading, so one at every exit of a crowd would take quadratic time. */
enum { FEW_THREADS = 64 };

/* Progress is told often while the trace is young. It takes a small share of our time, however large the tables are. */
enum { SHORTEST_SPAN = 10 * MILLISECOND, LONGEST_SPAN = 500 * MILLISECOND };
enum { SPANS_IN_HISTORY = 400, PAUSE_PER_HARVEST_TIME = 20 };

struct totals {
    u64 harvests; /* of all the tasks at once */
    u64 cpu_ns;
    bool knows_cpu;
    u64 next_progress;
};

static struct totals *totals_of(const struct session *session) {
    static const struct state_key key = {.size = sizeof(struct totals)};
    return state_of_feature(session->states, &key);
}

/* From here on its process's CPU time counts. */
static void start_metering(struct session *session, struct task *task) {
    (void)session;
    read_cpu_time(task->space->program.pid, &task->space->cpu_seen);
}

/* The child of a vfork has had no address space of its own, so none of its CPU time has been added up yet. */
static bool *was_in_parents_space(const struct task *task) {
    static const struct state_key key = {.size = sizeof(bool)};
    return state_of_feature(task->features, &key);
}

static void open_accounts_of_space(struct session *session, struct task *task) {
    if (has_mode(&session->context, MODE_BY_PROGRAM)) {
        task->space->executable = number_executable(&session->harvest.executables, &session->context, task->tracee.tid);
    }
    if (!*was_in_parents_space(task)) {
        start_metering(session, task);
    }
}

static void start_metering_fork(struct session *session, struct task *parent, struct task *child, u64 clone_flags) {
    (void)session;
    (void)clone_flags;
    if (child->space != parent->space) {
        child->space->cpu_seen = 0;
    }
}

static void meter(struct session *session, struct space *space) {
    u64 time = 0;
    bool is_watched = space->hook.trouble.problem == PROBLEM_NONE;
    if (is_watched && read_cpu_time(space->program.pid, &time) && time >= space->cpu_seen) {
        totals_of(session)->cpu_ns += time - space->cpu_seen;
        totals_of(session)->knows_cpu = true;
        space->cpu_seen = time;
    }
}

static void read_name(const struct session *session, struct task *task) {
    const struct context *context = &session->context;
    if (has_mode(context, MODE_BY_THREAD) || (session->log != NULL && context->settings.format == FORMAT_PERFETTO)) {
        struct thread_message name = describe_thread(task->tracee.tid);
        if (name.tid != 0) {
            task->name = name;
        }
    }
}

/* A thread's name and its process's CPU time cannot be read once it has gone. */
static void take_last_readings(struct session *session, struct task *task) {
    if (task->space == NULL) {
        return;
    }
    read_name(session, task);
    if (task->space->users <= FEW_THREADS || task->tracee.tid == task->tracee.pid) {
        meter(session, task->space);
    }
}

static struct slot_owner owner_of_task(const struct task *task) {
    struct slot_owner owner = {.program = &task->space->program, .pid = task->tracee.pid, .tid = task->tracee.tid};
    if (task->name.tid != 0) {
        owner.thread = &task->name;
    }
    return owner;
}

static struct slot_owner owner_of_space(const struct space *space) {
    struct slot_owner owner = {.program = &space->program, .pid = space->program.pid};
    if (space->is_blurred) {
        owner.pid = 0;
    }
    return owner;
}

/* A task without a slot has rows only for what the tracer sees itself. */
static void name_task_without_slot(struct session *session, const struct task *task) {
    const struct settings *settings = &session->context.settings;
    if (settings->watches_syscalls || settings->hides_vdso) {
        tell_names(&session->context, owner_of_task(task));
    }
}

static void close_accounts_of_task(struct session *session, struct task *task) {
    *was_in_parents_space(task) = task->space->program.pid != task->tracee.pid;
    if (!is_exiting(task)) {
        read_name(session, task);
    }
    if (session->log != NULL && task->name.tid != 0) {
        name_thread_in_log(session->log, task->tracee.pid, &task->name);
    }
    if (task->slot != 0) {
        harvest_and_free_slot(&session->harvest, task->space->hook.region, task->slot, owner_of_task(task));
    } else {
        name_task_without_slot(session, task);
    }
}

static void close_accounts_of_space(struct session *session, struct space *space) {
    meter(session, space);
    if (space->hook.slot != 0) {
        harvest_and_free_slot(&session->harvest, space->hook.region, space->hook.slot, owner_of_space(space));
    }
}

static void harvest_space(struct session *session, struct space *space) {
    meter(session, space);
    if (space->hook.slot != 0) {
        harvest_slot(&session->harvest, space->hook.region, space->hook.slot, owner_of_space(space));
    }
}

static void harvest_task(struct session *session, struct task *task) {
    if (!is_exiting(task)) {
        read_name(session, task);
    }
    if (task->slot != 0) {
        harvest_slot(&session->harvest, task->space->hook.region, task->slot, owner_of_task(task));
    } else {
        name_task_without_slot(session, task);
    }
}

/* Bring the tally and the CPU time up to date, while the processes run. */
static void harvest_all(struct session *session) {
    totals_of(session)->harvests++;
    /* First, so that whoever has counted in an entry is named below. */
    for (struct region *region = session->open_regions; region != NULL; region = region->next_open) {
        harvest_region(&session->harvest, region);
    }
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->space == NULL) {
            continue;
        }
        harvest_task(session, task);
        if (task->space->last_harvest != totals_of(session)->harvests) {
            task->space->last_harvest = totals_of(session)->harvests;
            harvest_space(session, task->space);
        }
    }
}

struct interval_message times_so_far(const struct session *session) {
    struct interval_message times = {.cpu_ns = totals_of(session)->cpu_ns, .knows_cpu = totals_of(session)->knows_cpu};
    times.timing = session->harvest.timing;
    times.has_unwatched_time = session->has_unwatched_time;
    if (session->started_at != 0) {
        times.elapsed_ns = now() - session->started_at;
    }
    return times;
}

/* Tell all that has not been told yet, and then the times. */
static bool tell_interval(struct session *session, struct order order) {
    if (order.kind != ORDER_KIND_COUNT) {
        return false;
    }
    harvest_all(session);
    struct interval_message times = times_so_far(session);
    tell_counts(&session->harvest);
    link_tell(&session->context.link, MESSAGE_INTERVAL, &times, sizeof times);
    return true;
}

/* Returns when it is next due. */
static u64 tell_progress(struct session *session) {
    const struct settings *settings = &session->context.settings;
    u64 began = now();
    /* A parent that we have stopped reads nothing. */
    if (!(settings->wants_progress || settings->wants_history) || session->has_stopped_parent) {
        return began + LONGEST_SPAN;
    }
    harvest_all(session);
    u64 elapsed = times_so_far(session).elapsed_ns;
    struct progress_message message = {.elapsed_ns = elapsed, .calls = session->harvest.tally.calls};
    link_tell(&session->context.link, MESSAGE_PROGRESS, &message, sizeof message);
    u64 pause = SHORTEST_SPAN + elapsed / SPANS_IN_HISTORY + PAUSE_PER_HARVEST_TIME * (now() - began);
    if (!settings->wants_history || pause > LONGEST_SPAN) {
        pause = LONGEST_SPAN;
    }
    return now() + pause;
}

static void tell_progress_if_due(struct session *session) {
    struct totals *totals = totals_of(session);
    if (totals->next_progress == 0) {
        totals->next_progress = now() + SHORTEST_SPAN;
    } else if (now() >= totals->next_progress) {
        totals->next_progress = tell_progress(session);
    }
}

static void count_syscall_stops(struct session *session, struct task *task) {
    (void)task;
    session->harvest.timing.syscall_stops += 2; /* its entry and its exit */
}

const struct feature counting_feature = {
    .on_order = tell_interval,
    .on_turn = tell_progress_if_due,
    .after_attach = start_metering,
    .on_clone = start_metering_fork,
    .on_new_space = open_accounts_of_space,
    .on_exit_stop = take_last_readings,
    .on_leaving_space = close_accounts_of_task,
    .on_syscall_entry = count_syscall_stops,
    .on_space_end = close_accounts_of_space,
};
