/* Wait for a tracee to stop or end. */
#ifndef TARGET_NEWS_H
#define TARGET_NEWS_H

#include "tracer/target/tracee.h"

enum { ANY_TRACEE = -1 };

struct news {
    int tid; /* 0 if there is none, as after a tick */
    int status;
    bool is_no_tracee;
    bool may_have_ended; /* until the news is collected, such a task is a zombie that can be looked at */
    bool must_be_collected;
};

/* The news stays with the kernel, and its status is not final, until it is collected. */
struct news wait_for_news(int tid, bool may_block);

/* A thread that has stopped for a signal or at a syscall must be resumed before the next wait, which would report it
 * again. Thus the kernel keeps the signal for it, and delivers it even if the tracer is killed. */
struct news collect_news_of_task(struct news news);

#endif
