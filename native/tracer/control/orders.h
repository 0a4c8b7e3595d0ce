/* Carry out what Python has ordered over its pipe. */
#ifndef CONTROL_ORDERS_H
#define CONTROL_ORDERS_H

#include "tracer/control/session.h"

/* It costs nothing unless there has been a tick since the last time. */
void take_orders(struct session *session);

#endif
