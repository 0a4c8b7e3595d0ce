#include "tracer/process/job_control.h"

#include <unistd.h>

void mirror_job_control(struct session *session, bool is_stopped) {
    const struct context *context = &session->context;
    if (!context->settings.is_foreground || is_attach(context) || is_stopped == session->has_stopped_parent ||
        getppid() != session->parent_pid) {
        return;
    }
    session->has_stopped_parent = is_stopped;
    if (is_stopped) {
        kill(session->parent_pid, SIGSTOP);
    } else {
        kill(session->parent_pid, SIGCONT);
    }
}
