#include "tracer/counting/accounts.h"

#include "tracer/base/clock.h"
#include "tracer/target/proc.h"

/* The kernel adds up a process's threads at each reading, so one at every exit of a crowd would take quadratic time. */
enum { FEW_THREADS = 64 };

void start_metering(struct space *space) {
    read_cpu_time(space->program.pid, &space->cpu_seen);
}

static void meter(struct session *session, struct space *space) {
    u64 time = 0;
    bool is_watched = space->hook.trouble.problem == PROBLEM_NONE;
    if (is_watched && read_cpu_time(space->program.pid, &time) && time >= space->cpu_seen) {
        session->cpu_ns += time - space->cpu_seen;
        session->knows_cpu = true;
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

void take_last_readings(struct session *session, struct task *task) {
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

void close_accounts_of_task(struct session *session, struct task *task) {
    if (!task->is_exiting) {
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

void close_accounts_of_space(struct session *session, struct space *space) {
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
    if (!task->is_exiting) {
        read_name(session, task);
    }
    if (task->slot != 0) {
        harvest_slot(&session->harvest, task->space->hook.region, task->slot, owner_of_task(task));
    } else {
        name_task_without_slot(session, task);
    }
}

void harvest_all(struct session *session) {
    session->harvests++;
    /* First, so that whoever has counted in an entry is named below. */
    for (struct region *region = session->open_regions; region != NULL; region = region->next_open) {
        harvest_region(&session->harvest, region);
    }
    FOR_EACH_TASK (task, &session->tasks) {
        if (task->space == NULL) {
            continue;
        }
        harvest_task(session, task);
        if (task->space->last_harvest != session->harvests) {
            task->space->last_harvest = session->harvests;
            harvest_space(session, task->space);
        }
    }
}

struct interval_message times_so_far(const struct session *session) {
    struct interval_message times = {.cpu_ns = session->cpu_ns, .knows_cpu = session->knows_cpu};
    times.has_unwatched_time = session->cgroups.has_unwatched_time;
    if (session->started_at != 0) {
        times.elapsed_ns = now() - session->started_at;
    }
    return times;
}

void tell_interval(struct session *session) {
    harvest_all(session);
    struct interval_message times = times_so_far(session);
    tell_counts(&session->harvest);
    link_tell(&session->context.link, MESSAGE_INTERVAL, &times, sizeof times);
}
