#include "tracer/base/context.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

bool context_open(struct context *context, int socket) {
    link_open(&context->link, socket);
    pthread_mutex_init(&context->studying, NULL);
    struct bytes settings = {.start = &context->settings, .size = sizeof context->settings};
    if (!link_ask_into(&context->link, MESSAGE_SETTINGS, NULL, 0, settings)) {
        return false;
    }
    fcntl(context->settings.output, F_SETFD, FD_CLOEXEC);
    fcntl(context->settings.orders, F_SETFD, FD_CLOEXEC);
    fcntl(context->settings.program, F_SETFD, FD_CLOEXEC);
    struct bytes names = link_ask(&context->link, MESSAGE_NAMES, NULL, 0);
    if (names.start == NULL) {
        return false;
    }
    if (names.size % sizeof(struct name) != 0) {
        _exit(TRACER_EXIT_BAD_MESSAGE);
    }
    names_add(&context->names, names.start, names.size / sizeof(struct name));
    return true;
}

pthread_t start_thread(struct context *context, void *(*run)(void *), void *argument) {
    pthread_t thread;
    int error = pthread_create(&thread, NULL, run, argument);
    if (error != 0) {
        link_fail(&context->link, (struct failed_message){.failure = FAILURE_RESOURCES, .error = error});
    }
    return thread;
}

void wake_main_thread(void) {
    syscall(SYS_tgkill, getpid(), getpid(), TICK_SIGNAL);
}
