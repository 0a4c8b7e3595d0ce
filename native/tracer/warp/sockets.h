/* Translate SO_RCVTIMEO and SO_SNDTIMEO. */
#ifndef WARP_SOCKETS_H
#define WARP_SOCKETS_H

#include "tracer/warp/call.h"

/* Their numbers on every ABI that can be warped. The last two take 64 bits a field. */
enum { RECEIVE_TIMEOUT = 20, SEND_TIMEOUT = 21, WIDE_RECEIVE_TIMEOUT = 66, WIDE_SEND_TIMEOUT = 67 };

void translate_socket_timeout(struct call *call);

/* Whether any process has set one. The kernel keeps it in true time, so it does not follow a change of the clocks. */
bool *has_had_socket_timeout(const struct session *session);

#endif
