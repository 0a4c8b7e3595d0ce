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

/* A detach unmaps the copies, so the rule server first gets a little time for them. The processes run on meanwhile. */
static void drain_requests(struct session *session) {
    struct rule_server *server = &session->rule_server;
    u32 first_round = LOAD(server->rounds);
    u64 start = now();
    /* The round that is under way may have passed a request already. */
    while (LOAD(server->rounds) - first_round < 2 && now() - start < LONGEST_DRAIN) {
        bool has_some = false;
        visit_requests(server, note_open_request, &has_some);
        if (!has_some || LOAD(session->context.link.is_broken)) {
            return;
        }
        if (!handle_any_event(session)) {
            link_catch_up(&session->context.link);
            pause_for(PAUSE_IN_DRAIN);
        }
    }
}

const struct feature callers_feature = {
    .is_wanted = is_wanted,
    .on_order = take_description,
    .on_periodic_check = take_timings,
    .on_end = drain_requests,
    .after_attach = prime_space,
    .on_clone = inherit_signal_note,
    .on_signal = note_signal,
};
