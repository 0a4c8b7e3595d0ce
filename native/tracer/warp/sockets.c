#include "tracer/warp/sockets.h"

#include <stdio.h>
#include <sys/socket.h>

#include "tracer/target/proc.h"
#include "tracer/warp/memory.h"
#include "tracer/warp/times.h"

/* The arguments of setsockopt and getsockopt. */
enum { SOCKET = 1, LEVEL, OPTION, VALUE, LENGTH };

/* The kernel rounds a timeout up to its ticks, which a rate would magnify. So we remember what was set, for so many. */
enum { REMEMBERED_TIMEOUTS = 4096 };

struct remembered_timeout {
    u64 key; /* of the socket and the direction; 0 if there is none */
    i64 timeout;
};

static struct remembered_timeout *place_for(const struct call *call, u64 key) {
    static const struct state_key state = {.size = REMEMBERED_TIMEOUTS * sizeof(struct remembered_timeout)};
    struct remembered_timeout *table = state_of_feature(call->session->states, &state);
    return &table[key % REMEMBERED_TIMEOUTS];
}

bool *has_had_socket_timeout(const struct session *session) {
    static const struct state_key key = {.size = sizeof(bool)};
    return state_of_feature(session->states, &key);
}

/* Only after the call has succeeded, when the descriptor is known to be a socket. 0 if it cannot be examined. */
static u64 key_of(const struct call *call) {
    char name[PROC_PATH_ROOM];
    struct stat status;
    snprintf(name, sizeof name, "fd/%d", (int)argument(call, SOCKET));
    if (!proc_stat(call->task->tracee.tid, name, &status)) {
        return 0;
    }
    return status.st_ino * 2 + argument(call, OPTION) % 2;
}

static i64 end_setting(struct call *call, i64 result) {
    struct remembered_timeout set = {0};
    if (result == 0 && read_times(call, call->times.format, argument(call, VALUE), &set.timeout, 1)) {
        *has_had_socket_timeout(call->session) |= set.timeout != 0;
        set.key = key_of(call);
        *place_for(call, set.key) = set;
    }
    return result;
}

static i64 end_getting(struct call *call, i64 result) {
    enum time_format format = call->times.format;
    u32 length = 0;
    i64 timeout = 0;
    if (result != 0 || !read_memory(call->session, call->task, argument(call, LENGTH), &length, sizeof length) ||
        length < size_of_time(format, call->syscall.abi) ||
        !read_times(call, format, argument(call, VALUE), &timeout, 1) || timeout == 0) {
        return result;
    }
    u64 key = key_of(call);
    const struct remembered_timeout *remembered = place_for(call, key);
    if (key != 0 && remembered->key == key) {
        timeout = remembered->timeout;
    } else {
        timeout = warped_span(call->clocks->rate, timeout);
    }
    write_times(call, format, argument(call, VALUE), &timeout, 1);
    return result;
}

void translate_socket_timeout(struct call *call) {
    i32 option = (i32)argument(call, OPTION);
    bool is_wide = option == WIDE_RECEIVE_TIMEOUT || option == WIDE_SEND_TIMEOUT;
    if ((i32)argument(call, LEVEL) != SOL_SOCKET || !(is_wide || option == RECEIVE_TIMEOUT || option == SEND_TIMEOUT)) {
        return;
    }
    enum time_format format = TIME_AS_TIMEVAL;
    if (is_wide) {
        format = TIME_AS_WIDE_TIMEVAL;
    }
    call->times.format = format;
    if (call->syscall.known == KNOWN_GETSOCKOPT) {
        call->on_exit = end_getting;
        return;
    }
    i64 timeout = 0;
    if (read_times(call, format, argument(call, VALUE), &timeout, 1)) {
        timeout = true_span(call->clocks->rate, timeout);
        change_argument(call, VALUE, copy_timeouts_to_stack(call, format, &timeout, 1));
        call->on_exit = end_setting;
    }
}
