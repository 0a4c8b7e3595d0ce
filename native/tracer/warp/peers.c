#include "tracer/warp/peers.h"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/memory.h"

enum { ADDRESS_ROOM = 40 };

/* A line of /proc/net/tcp. An address is in hexadecimal, with its port. */
struct tcp_socket {
    char local[ADDRESS_ROOM];
    char remote[ADDRESS_ROOM];
    unsigned state;
    unsigned unacknowledged; /* bytes */
    unsigned long inode;
};

void forget_surroundings(const struct surroundings *surroundings) {
    free(surroundings->descriptors.list);
    free(surroundings->tcp_sockets);
}

static const struct descriptor_list *descriptors_in(struct surroundings *surroundings) {
    if (!surroundings->has_descriptors) {
        surroundings->has_descriptors = true;
        surroundings->descriptors = list_descriptors(surroundings->session);
    }
    return &surroundings->descriptors;
}

/* A descriptor's link has the permissions with which it was opened. */
static mode_t access_of(const struct descriptor *descriptor) {
    char name[PROC_PATH_ROOM];
    char path[PROC_PATH_ROOM];
    struct stat status = {0};
    snprintf(name, sizeof name, "fd/%d", descriptor->number);
    proc_path(path, descriptor->holder->tracee.tid, name);
    lstat(path, &status);
    return status.st_mode & (S_IRUSR | S_IWUSR);
}

bool is_pipe_inside(struct surroundings *surroundings, struct link_target pipe) {
    const struct descriptor_list *descriptors = descriptors_in(surroundings);
    mode_t ends = 0;
    for (size_t i = 0; i < descriptors->count; i++) {
        if (strcmp(descriptors->list[i].target.text, pipe.text) == 0) {
            ends |= access_of(&descriptors->list[i]);
        }
    }
    return ends == (S_IRUSR | S_IWUSR);
}

static bool is_socket_inside(struct surroundings *surroundings, unsigned long inode) {
    const struct descriptor_list *descriptors = descriptors_in(surroundings);
    struct link_target wanted;
    snprintf(wanted.text, sizeof wanted.text, "socket:[%lu]", inode);
    for (size_t i = 0; i < descriptors->count; i++) {
        if (strcmp(descriptors->list[i].target.text, wanted.text) == 0) {
            return true;
        }
    }
    return false;
}

struct unix_socket {
    bool is_listening;
    u32 peer; /* its inode; 0 if there is none */
};

/* False if it is no Unix socket of our network namespace, or the kernel does not tell. */
static bool describe_unix_socket(u32 inode, struct unix_socket *found) {
    struct {
        struct nlmsghdr header;
        struct unix_diag_req body;
    } question = {
        .header = {.nlmsg_len = sizeof question, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
        .body = {.sdiag_family = AF_UNIX,
                 .udiag_ino = inode,
                 .udiag_show = UDIAG_SHOW_PEER,
                 .udiag_cookie = {~0U, ~0U}},
    };
    struct {
        struct nlmsghdr header;
        struct unix_diag_msg body;
        struct rtattr first_attribute;
        u32 value;
    } answer = {0};
    int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);
    if (kernel < 0) {
        return false;
    }
    bool is_answered = send(kernel, &question, sizeof question, 0) > 0 && recv(kernel, &answer, sizeof answer, 0) > 0 &&
                       answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    close(kernel);
    *found = (struct unix_socket){.is_listening = answer.body.udiag_state == TCP_LISTEN};
    if (answer.first_attribute.rta_type == UNIX_DIAG_PEER) {
        found->peer = answer.value;
    }
    return is_answered;
}

/* An IPv6 socket shows an IPv4 address behind this prefix, and its peer may show it bare. */
static void drop_ipv4_prefix(char *address) {
    static const char prefix[] = "0000000000000000FFFF0000";
    if (strncmp(address, prefix, strlen(prefix)) == 0) {
        memmove(address, address + strlen(prefix), strlen(address) - strlen(prefix) + 1);
    }
}

static void add_tcp_sockets(struct surroundings *surroundings, int tid, const char *table) {
    enum { FIELDS = 5 };
    char *text = proc_read(tid, table, NULL);
    for (char *rest = text; rest != NULL;) {
        struct tcp_socket each;
        if (sscanf(strsep(&rest, "\n"), "%*s %39s %39s %x %x:%*x %*s %*s %*s %*s %lu", each.local, each.remote,
                   &each.state, &each.unacknowledged, &each.inode) != FIELDS) {
            continue;
        }
        drop_ipv4_prefix(each.local);
        drop_ipv4_prefix(each.remote);
        surroundings->tcp_sockets =
            reallocate(surroundings->tcp_sockets, (surroundings->tcp_socket_count + 1) * sizeof each);
        surroundings->tcp_sockets[surroundings->tcp_socket_count] = each;
        surroundings->tcp_socket_count++;
    }
    free(text);
}

static bool is_tcp_socket_quiet(struct surroundings *surroundings, const struct tcp_socket *near) {
    if (near->state == TCP_LISTEN) {
        return true;
    }
    for (size_t i = 0; i < surroundings->tcp_socket_count; i++) {
        const struct tcp_socket *far = &surroundings->tcp_sockets[i];
        if (strcmp(far->local, near->remote) == 0 && strcmp(far->remote, near->local) == 0) {
            return near->unacknowledged == 0 && far->unacknowledged == 0 && is_socket_inside(surroundings, far->inode);
        }
    }
    return false;
}

bool is_socket_quiet(struct surroundings *surroundings, int tid, u64 inode) {
    struct unix_socket local;
    if (describe_unix_socket((u32)inode, &local)) {
        return local.is_listening || is_socket_inside(surroundings, local.peer);
    }
    if (!surroundings->has_tcp_sockets) {
        surroundings->has_tcp_sockets = true;
        add_tcp_sockets(surroundings, tid, "net/tcp");
        add_tcp_sockets(surroundings, tid, "net/tcp6");
    }
    for (size_t i = 0; i < surroundings->tcp_socket_count; i++) {
        if (surroundings->tcp_sockets[i].inode == inode) {
            return is_tcp_socket_quiet(surroundings, &surroundings->tcp_sockets[i]);
        }
    }
    return false;
}
