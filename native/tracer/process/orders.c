#include "tracer/process/orders.h"

#include <unistd.h>

#include "tracer/base/clock.h"
#include "tracer/counting/accounts.h"
#include "tracer/process/attach.h"
#include "tracer/process/signals.h"
#include "tracer/unseen/cgroup_time.h"
#include "tracer/unseen/cgroups.h"
#include "tracer/unseen/children.h"

static void on_all_attached(struct session *session) {
    session->awaits_attaches = false;
    if (session->all_watched_at == 0) {
        session->all_watched_at = now(); /* a cgroup may be empty */
        session->started_at = session->all_watched_at;
    }
    begin_census(session);
    begin_metering_cgroups(session);
    struct started_message started = {0};
    link_tell(&session->context.link, MESSAGE_STARTED, &started, sizeof started);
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
    case ORDER_KIND_COUNT:
        if (session->context.settings.shares_cgroup) {
            allow_for_unmetered_exit(session); /* Python delivers each interval in a new thread */
        }
        tell_interval(session);
        break;
    default:
        session->has_unknown_order = true;
        session->must_leave = true; /* which restores every process, as ending here would not */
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
