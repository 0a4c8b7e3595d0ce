#include "tracer/callers/feature.h"

#include "tracer/base/clock.h"
#include "tracer/callers/priming.h"
#include "tracer/process/stops.h"

enum { LONGEST_DRAIN = SECOND, PAUSE_IN_DRAIN = 200 * MICROSECOND };

static bool is_wanted(const struct settings *settings) {
    return (settings->mode & MODES_THAT_UNWIND) != 0;
}

static void note_signal(struct session *session, struct task *task) {
    (void)session;
    if (is_hooked(task->space)) {
        task->space->hook.region->arena->walk_slots[task->slot].has_had_signal = true;
    }
}

/* A child may have been forked inside a handler. */
static void inherit_signal_note(struct session *session, struct task *parent, struct task *child, u64 clone_flags) {
    (void)clone_flags;
    if (child->space != parent->space && is_hooked(parent->space) &&
        parent->space->hook.region->arena->walk_slots[parent->slot].has_had_signal) {
        note_signal(session, child);
    }
}

static void take_timings(struct session *session) {
    for (struct region *region = session->open_regions; region != NULL; region = region->next_open) {
        harvest_timing(&session->harvest, region);
    }
}

static void note_open_request(struct region *region, struct walk_request *request, void *has_some) {
    (void)region;
    *(bool *)has_some |= LOAD(request->state) == REQUEST_IS_DEFERRED;
}

struct drain {
    u32 first_round;
    u64 start;
};

static struct drain begin_drain(struct session *session) {
    return (struct drain){.first_round = LOAD(session->rule_server.rounds), .start = now()};
}

/* The round that is under way at the start may have passed a request already, so it takes two. */
static bool is_drained(struct session *session, struct drain drain) {
    struct link *link = &session->context.link;
    bool has_some = false;
    visit_requests(&session->rule_server, note_open_request, &has_some);
    link_catch_up(link);
    return !has_some || LOAD(session->rule_server.rounds) - drain.first_round >= 2 ||
           now() - drain.start >= LONGEST_DRAIN || LOAD(link->is_broken);
}

/* A detach unmaps the copies, so the rule server first gets a little time for them. The processes run on meanwhile. */
static void drain_before_detach(struct session *session) {
    struct drain drain = begin_drain(session);
    while (!is_drained(session, drain)) {
        if (!handle_any_event(session)) {
            pause_for(PAUSE_IN_DRAIN);
        }
    }
}

/* A started command may be held. One of its processes has copies only if it could not wait, as a real-time one. */
static void drain_before_exit(struct session *session, struct task *task) {
    if (!session->context.settings.awaits_walks || task->tracee.tid != task->tracee.pid) {
        return;
    }
    struct drain drain = begin_drain(session);
    while (!is_drained(session, drain)) {
        pause_for(PAUSE_IN_DRAIN);
    }
}

const struct feature callers_feature = {
    .is_wanted = is_wanted,
    .on_order = take_description,
    .on_periodic_check = take_timings,
    .on_end = drain_before_detach,
    .after_attach = prime_space,
    .on_clone = inherit_signal_note,
    .on_signal = note_signal,
    .on_exit_stop = drain_before_exit,
};
