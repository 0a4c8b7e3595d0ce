#include "tracer/target/news.h"

#include <errno.h>

struct news wait_for_news(int tid, bool may_block) {
    int flags = WEXITED | WNOWAIT | __WALL;
    if (!may_block) {
        flags |= WNOHANG;
    }
    idtype_t which = P_PID;
    if (tid == ANY_TRACEE) {
        which = P_ALL;
    }
    siginfo_t info = {0};
    if (waitid(which, tid, &info, flags) != 0) {
        return (struct news){.is_no_tracee = errno == ECHILD};
    }
    struct news news = {.tid = info.si_pid, .status = status_of_stop(&info)};
    news.may_have_ended = news.tid != 0 && info.si_code != CLD_TRAPPED;
    news.must_be_collected = news.may_have_ended || (news.tid != 0 && event_of(news.status) != 0);
    return news;
}

struct news collect_news_of_task(struct news news) {
    if (news.must_be_collected && waitpid(news.tid, &news.status, __WALL | WNOHANG) <= 0) {
        return (struct news){0};
    }
    return news;
}
