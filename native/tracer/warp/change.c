#include "tracer/warp/change.h"

#include "tracer/base/clock.h"
#include "tracer/process/stops.h"
#include "tracer/target/step.h"
#include "tracer/warp/files.h"
#include "tracer/warp/rings.h"
#include "tracer/warp/sockets.h"
#include "tracer/warp/timerfds.h"
#include "tracer/warp/visits.h"

/* A thread that waits for a device cannot be interrupted. It follows when it can, and the answer does not wait. */
#define LONGEST_FOLLOW_UP (5 * SECOND)

/* Python gives one order at a time. */
struct open_order {
    bool is_open;
    enum change_outcome outcome;
    bool moves_spans;
    u64 made_at;
};

static struct open_order *open_order_of(const struct session *session) {
    static const struct state_key key = {.size = sizeof(struct open_order)};
    return state_of_feature(session->states, &key);
}

static bool is_step(const struct clock_change *change) {
    return change->is_date || change->step_ns != 0;
}

static bool moves_spans(const struct clock_change *change) {
    return change->advance_ns != 0 || change->rate != 0;
}

/* A thread may be in the middle of setting a timer, by the old maps. That is quick, and must be done before we move
 * timers. */
static void finish_timer_calls(struct session *session) {
    FOR_EACH_TASK (task, &session->tasks) {
        const struct call *call = call_of(task);
        struct tracee tracee = task->tracee;
        if (call->awaits_exit && call->times.role == ROLE_TIMER && wait_for_stop(&tracee) &&
            is_syscall_stop(tracee.status)) {
            finish_call_early(task);
        }
    }
}

enum change_outcome make_change(struct session *session, const struct clock_change *change) {
    bool only_for_date = !moves_spans(change);
    struct held_timerfds timerfds;
    if (only_for_date && !is_step(change) && !change->freezes && !change->thaws) {
        return CHANGE_OUTCOME_MADE;
    }
    if (!is_change_in_range(clocks_of(session), change)) {
        return CHANGE_OUTCOME_OUT_OF_RANGE;
    }
    if (may_have_ring_timeout(session, only_for_date)) {
        return CHANGE_OUTCOME_RING_TIMEOUT_PENDING;
    }
    finish_timer_calls(session);
    if (!hold_timerfds(session, only_for_date, &timerfds)) {
        return CHANGE_OUTCOME_TIMER_OUT_OF_REACH;
    }
    pause_timerfds(session, &timerfds);
    change_clocks(session, change);
    note_wall_clock(session);
    resume_timerfds(session, &timerfds, is_step(change));
    visit_waiting_tasks(session, only_for_date);
    visit_owners_of_timers(session);
    return CHANGE_OUTCOME_MADE;
}

bool take_warp_order(struct session *session, struct order order) {
    if (order.kind == ORDER_KIND_END_WARP) {
        session->must_leave = true;
    } else if (order.kind == ORDER_KIND_CHANGE_CLOCK) {
        *open_order_of(session) = (struct open_order){
            .is_open = true,
            .outcome = make_change(session, &order.change),
            .moves_spans = moves_spans(&order.change),
            .made_at = now(),
        };
    }
    return order.kind == ORDER_KIND_END_WARP || order.kind == ORDER_KIND_CHANGE_CLOCK;
}

static void answer_order(struct session *session, struct open_order *order) {
    const struct warp_clocks *clocks = clocks_of(session);
    i64 true_date = read_true_clock(CLOCK_REALTIME);
    struct clock_message message = {
        .date_ns = warped_time(&clocks->maps[CLOCK_REALTIME], true_date),
        .rate = clocks->rate,
        .outcome = order->outcome,
        .is_frozen = clocks->is_frozen,
        .has_socket_timeouts = order->moves_spans && *has_had_socket_timeout(session),
    };
    message.offset_ns = message.date_ns - true_date;
    order->is_open = false;
    link_tell(&session->context.link, MESSAGE_CLOCK, &message, sizeof message);
}

void follow_up_changes(struct session *session) {
    struct open_order *order = open_order_of(session);
    /* Among many tasks, this is far quicker than one wait for any of them after another. */
    if (has_open_visits(session)) {
        give_each_task_a_turn(session);
    }
    if (order->is_open && (!has_open_visits(session) || now() - order->made_at > LONGEST_FOLLOW_UP)) {
        answer_order(session, order);
    }
}
