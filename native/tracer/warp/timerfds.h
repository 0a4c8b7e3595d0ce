/* Make timerfds follow a change of the clocks. A descriptor can be copied, inherited and closed unseen, so they are
 * looked for afresh at each change, and are set through copies of our own. */
#ifndef WARP_TIMERFDS_H
#define WARP_TIMERFDS_H

#include "tracer/warp/call.h"

/* As the kernel has it, in true time. */
struct timerfd_state {
    i32 clock;
    u32 flags;
    u64 ticks;
    i64 value;
    i64 interval;
};

/* On a failure errno is ENOENT if there is no such timerfd. */
bool describe_timerfd(int tid, int descriptor, struct timerfd_state *state);

struct held_timerfd;

struct held_timerfds {
    struct held_timerfd *list;
    size_t count;
};

/* Get hold of those that a change would move. If one is out of reach, this holds none and fails. */
bool hold_timerfds(const struct session *session, bool only_for_date, struct held_timerfds *held);

/* One before the change, and the other after it. That also lets go of them. */
void pause_timerfds(const struct session *session, const struct held_timerfds *held);
void resume_timerfds(const struct session *session, const struct held_timerfds *held, bool is_step);

/* The warped time until the first of them expires; END_OF_TIME if none will. */
i64 time_to_first_timerfd(const struct session *session);

/* A read may be of a timerfd that a step cancels. */
void follow_timerfd_read(struct call *call);

#endif
