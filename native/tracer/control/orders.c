#include "tracer/control/orders.h"

#include <unistd.h>

#include "tracer/control/signals.h"

static void carry_out(struct session *session, struct order order) {
    switch (order.kind) {
    case ORDER_KIND_PASS_SIGNAL:
        pass_signal(session, order.signal);
        break;
    default:
        session->must_leave = true; /* which restores every process, as ending here would not */
    }
}

void take_orders(struct session *session) {
    if (!session->has_ticked) {
        return;
    }
    session->has_ticked = false;
    struct order order;
    while (!session->must_leave && read(session->context.settings.orders, &order, sizeof order) == sizeof order) {
        carry_out(session, order);
    }
}
