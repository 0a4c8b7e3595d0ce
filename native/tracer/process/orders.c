#include "tracer/process/orders.h"

#include <unistd.h>

#include "tracer/base/clock.h"
#include "tracer/process/attach.h"
#include "tracer/process/signals.h"

static void on_all_attached(struct session *session) {
    session->awaits_attaches = false;
    if (session->all_watched_at == 0) {
        session->all_watched_at = now(); /* a cgroup may be empty */
        session->started_at = session->all_watched_at;
    }
    CALL_FEATURES(on_start, session);
    struct started_message started = {0};
    link_tell(&session->context.link, MESSAGE_STARTED, &started, sizeof started);
}

static void pass_to_features(struct session *session, struct order order) {
    bool is_known = false;
    FOR_EACH_FEATURE_WITH(feature, session, on_order) {
        is_known |= feature->on_order(session, order);
    }
    if (!is_known) {
        session->has_unknown_order = true;
        session->must_leave = true; /* That restores every process, which ending here would not. */
    }
}

static void carry_out(struct session *session, struct order order) {
    if (session->is_leaving && order.kind != ORDER_KIND_PASS_SIGNAL) {
        return;
    }
    switch (order.kind) {
    case ORDER_KIND_PASS_SIGNAL:
        pass_signal(session, order.signal);
        break;
    case ORDER_KIND_ATTACH:
        attach(session, order.pid);
        break;
    case ORDER_KIND_ALL_ATTACHED:
        on_all_attached(session);
        break;
    default:
        pass_to_features(session, order);
    }
}

void take_orders(struct session *session) {
    if (!session->has_ticked) {
        return;
    }
    session->has_ticked = false;
    link_catch_up(&session->context.link);
    struct order order;
    while (!session->must_leave && read(session->context.settings.orders, &order, sizeof order) == sizeof order) {
        carry_out(session, order);
    }
}
