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

/* Further ones are taken for the tree's own. */
enum { MOST_INHERITED = 64 };

struct inherited {
    struct link_target names[MOST_INHERITED];
    size_t count;
};

static struct inherited *inherited_by(const struct session *session) {
    static const struct state_key key = {.size = sizeof(struct inherited)};
    return state_of_feature(session->states, &key);
}

/* All eventfds have the same link, so each goes by the line that gives its id. */
static struct link_target unique_name_of(int tid, int descriptor) {
    struct link_target name = target_of(tid, descriptor);
    char *text = NULL;
    if (strcmp(name.text, "anon_inode:[eventfd]") == 0) {
        text = read_fdinfo(tid, descriptor);
    }
    if (text != NULL && strstr(text, "eventfd-id:") != NULL) {
        sscanf(strstr(text, "eventfd-id:"), "%40[^\n]", name.text);
    }
    free(text);
    return name;
}

void note_inherited_descriptors(const struct session *session) {
    struct inherited *inherited = inherited_by(session);
    struct descriptor_list all = list_descriptors(session);
    for (size_t i = 0; i < all.count && i < MOST_INHERITED; i++) {
        inherited->names[i] = unique_name_of(all.list[i].holder->tracee.tid, all.list[i].number);
        inherited->count++;
    }
    free(all.list);
}

bool is_inherited(const struct session *session, int tid, int descriptor) {
    const struct inherited *inherited = inherited_by(session);
    struct link_target name = unique_name_of(tid, descriptor);
    for (size_t i = 0; i < inherited->count; i++) {
        if (strcmp(inherited->names[i].text, name.text) == 0) {
            return true;
        }
    }
    return false;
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

/* The table of TCP sockets takes milliseconds to read, so the inodes of listeners are remembered. */
static u64 *place_for_listener(const struct session *session, u64 inode) {
    enum { REMEMBERED_LISTENERS = 251 };
    static const struct state_key key = {.size = REMEMBERED_LISTENERS * sizeof(u64)};
    u64 *inodes = state_of_feature(session->states, &key);
    return &inodes[inode % REMEMBERED_LISTENERS];
}

/* A connection that has not been accepted has no inode, and belongs to the listener on its port. */
static bool is_tcp_socket_inside(struct surroundings *surroundings, const struct tcp_socket *connection) {
    if (connection->inode != 0 || connection->state != TCP_ESTABLISHED) {
        return is_socket_inside(surroundings, connection->inode);
    }
    const char *port = strchr(connection->local, ':');
    bool has_listener = false;
    for (size_t i = 0; port != NULL && i < surroundings->tcp_socket_count; i++) {
        const struct tcp_socket *each = &surroundings->tcp_sockets[i];
        if (each->state == TCP_LISTEN && strstr(each->local, port) != NULL) {
            if (!is_socket_inside(surroundings, each->inode)) {
                return false;
            }
            has_listener = true;
        }
    }
    return has_listener;
}

static bool is_tcp_socket_quiet(struct surroundings *surroundings, const struct tcp_socket *near) {
    if (near->state == TCP_LISTEN) {
        *place_for_listener(surroundings->session, near->inode) = near->inode;
        return true;
    }
    for (size_t i = 0; i < surroundings->tcp_socket_count; i++) {
        const struct tcp_socket *far = &surroundings->tcp_sockets[i];
        if (strcmp(far->local, near->remote) == 0 && strcmp(far->remote, near->local) == 0) {
            return near->unacknowledged == 0 && far->unacknowledged == 0 && is_tcp_socket_inside(surroundings, far);
        }
    }
    return false;
}

bool is_socket_quiet(struct surroundings *surroundings, int tid, u64 inode) {
    struct unix_socket local;
    if (*place_for_listener(surroundings->session, inode) == inode) {
        return true;
    }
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
