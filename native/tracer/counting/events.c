#include "tracer/counting/events.h"

#include "tracer/base/clock.h"

enum { PAUSE_FOR_ROOM = 200 * MICROSECOND };

/* Only then do we learn in time that a thread is about to lose the CPU's counter, so that we can tell the hook. */
static bool sees_every_syscall(const struct context *context) {
    return context->settings.watches_syscalls && !is_attach(context) && context->settings.duration_ns == 0;
}

void join_region(struct session *session, const struct space *space) {
    struct region *region = space->hook.region;
    region->spaces++;
    if (region->spaces > 1) {
        return;
    }
    region->executable = space->executable;
    region->program = space->program;
    region->abi = space->abi;
    region->live.is_patient = !is_attach(&session->context);
    region->live.awaits_walks = session->context.settings.awaits_walks;
    region->live.counter_is_safe = sees_every_syscall(&session->context) && !session->counter_may_be_forbidden;
    publish_live_settings(&region->arena->live, region->live);
    tie_lifeline(&session->lifelines, region->arena);
    region->next_open = session->open_regions;
    session->open_regions = region;
    if (has_mode(&session->context, MODES_THAT_UNWIND)) {
        start_serving(&session->rule_server, region);
    }
    if (session->log != NULL) {
        add_to_log(session->log, region);
    }
}

void distrust_counter(struct session *session, const struct space *space) {
    session->counter_may_be_forbidden = true;
    if (is_hooked(space)) {
        struct region *region = space->hook.region;
        region->live.counter_is_safe = false;
        publish_live_settings(&region->arena->live, region->live);
    }
}

void leave_region(struct session *session, struct region *region) {
    region->spaces--;
    if (region->spaces > 0) {
        return;
    }
    struct region **link = &session->open_regions;
    while (*link != region) {
        link = &(*link)->next_open;
    }
    *link = region->next_open;
    cut_lifeline(&session->lifelines, region->arena);
    if (has_mode(&session->context, MODES_THAT_UNWIND)) {
        stop_serving(&session->rule_server, region);
    }
    harvest_region(&session->harvest, region);
    STORE(region->is_closed, true);
    release_region(region);
}

/* NULL if there is no memory for one. */
static struct region *region_for_events(struct session *session, const struct space *space) {
    if (is_hooked(space)) {
        return space->hook.region;
    }
    if (session->private_region == NULL) {
        session->private_region = open_private_region(&session->context);
        if (session->private_region != NULL) {
            add_to_log(session->log, session->private_region);
        }
    }
    return session->private_region;
}

/* The task is stopped meanwhile, so we wait for room only as long as the hook would. */
static bool reserve_patiently(const struct session *session, struct ring *ring, u32 *position) {
    u64 start = now();
    while (!ring_reserve(ring, position)) {
        if (is_attach(&session->context) || session->is_leaving || ring_is_stuck(ring)) {
            return false;
        }
        if (now() - start >= PATIENCE) {
            ring->gave_up_at = ticket_for(LOAD(ring->tail));
            return false;
        }
        pause_for(PAUSE_FOR_ROOM);
    }
    return true;
}

void count_event(struct session *session, const struct space *space, const struct record *record, u32 caller) {
    struct count_key key = key_of_record(record);
    if (caller != FRAME_NONE && is_hooked(space)) {
        set_caller(&session->harvest, space->hook.region, &key, caller);
    }
    if (space != NULL) {
        key.executable = space->executable;
    }
    if (is_call(record->kind) && space != NULL) {
        key.abi = space->abi;
    }
    if (session->log == NULL && stack_of(record) != 0 && is_hooked(space)) {
        key.stack = tell_stack(&session->harvest, space->hook.region, stack_of(record));
    }
    tally_add(&session->harvest.tally, key, 1, (record->flags & RECORD_FELL_BACK) != 0);
}

void log_event(struct session *session, const struct space *space, struct record record) {
    if (session->log == NULL) {
        return;
    }
    struct region *region = region_for_events(session, space);
    u32 position = 0;
    if (region != NULL && reserve_patiently(session, &region->arena->ring, &position)) {
        ring_commit(&region->arena->ring, position, &record);
    }
}

void record_event(struct session *session, const struct space *space, struct record record) {
    count_event(session, space, &record, FRAME_NONE);
    log_event(session, space, record);
}
