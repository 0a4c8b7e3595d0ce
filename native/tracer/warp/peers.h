/* Find out who could wake a thread that waits on a pipe or a socket. */
#ifndef WARP_PEERS_H
#define WARP_PEERS_H

#include "tracer/warp/descriptors.h"

/* What has been read for one look at the tree. It starts as zeros, and each part is read when it is first needed. */
struct surroundings {
    const struct session *session;
    bool has_descriptors;
    struct descriptor_list descriptors;
    struct tcp_socket *tcp_sockets;
    size_t tcp_socket_count;
    bool has_tcp_sockets;
};

void forget_surroundings(const struct surroundings *surroundings);

/* At the command's start. Processes outside the tree may hold what it has inherited. */
void note_inherited_descriptors(const struct session *session);

/* For a pipe or an eventfd. */
bool is_inherited(const struct session *session, int tid, int descriptor);

/* Whether the tree holds both of its ends. */
bool is_pipe_inside(struct surroundings *surroundings, struct link_target pipe);

/* True if it only listens, or if the tree holds its peer and nothing is on its way between them. */
bool is_socket_quiet(struct surroundings *surroundings, int tid, u64 inode);

#endif
