/* Change a running warp's clocks, and have every wait and timer follow. */
#ifndef WARP_CHANGE_H
#define WARP_CHANGE_H

#include "tracer/process/session.h"

/* A change that cannot be made whole is not made at all. Reads follow at once, and waits within moments. */
enum change_outcome make_change(struct session *session, const struct clock_change *change);

bool take_warp_order(struct session *session, struct order order);

/* At each turn: answer Python's order, once its change holds for every thread. */
void follow_up_changes(struct session *session);

#endif
