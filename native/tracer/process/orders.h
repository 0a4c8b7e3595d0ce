/* Carry out what Python has ordered over its pipe. */
#ifndef PROCESS_ORDERS_H
#define PROCESS_ORDERS_H

#include "tracer/process/session.h"

/* It costs nothing unless there has been a tick since the last time. */
void take_orders(struct session *session);

#endif
