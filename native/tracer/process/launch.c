#include "tracer/process/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/memory.h"
#include "tracer/target/proc.h"

enum { EXIT_TRACER_GONE = 125, EXIT_NOT_RUN = 127 };
enum { READ_END, WRITE_END };

#define ONLY_ASKS 0xffffffffU

/* Only root may add a filter without setting no_new_privs. */
static bool add_filter(const struct sock_fprog *filter) {
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filter) == 0) {
        return true;
    }
    return errno == EACCES && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filter) == 0;
}

/* In the child. */
static void add_filters(const struct session *session) {
    FOR_EACH_FEATURE_WITH(feature, session, filter) {
        int had_no_new_privs = prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0);
        struct sock_fprog filter = feature->filter(&session->context.settings);
        if (add_filter(&filter)) {
            session->launch->added_filters++;
        } else {
            session->launch->has_failed_filter = true;
        }
        session->launch->has_set_no_new_privs |= prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != had_no_new_privs;
    }
}

/* A pipe must reach its end when the command closes it, so we keep no copy. Our own descriptors close on exec. */
static void let_go_of_descriptors(void) {
    DIR *descriptors = opendir("/proc/self/fd");
    if (descriptors == NULL) {
        return;
    }
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int each = next_number_in(descriptors); each >= 0; each = next_number_in(descriptors)) {
        if (each != STDERR_FILENO && fcntl(each, F_GETFD) == 0) {
            dup3(null, each, O_CLOEXEC);
        }
    }
    close(null);
    closedir(descriptors);
}

static void ignore_signals(u64 bits) {
    for (int number = 1; bits != 0; number++) {
        if (bits & 1) {
            signal(number, SIG_IGN);
        }
        bits >>= 1;
    }
}

/* The command's folder and environment come in a message, so that neither acts on the tracer or shows in `ps`. */
static struct bytes ask_for_surroundings(struct session *session) {
    struct bytes surroundings = link_ask(&session->context.link, MESSAGE_SURROUNDINGS, NULL, 0);
    if (surroundings.start == NULL) {
        _exit(TRACER_EXIT_FAILED);
    }
    return surroundings;
}

/* In the child. execvp then searches the command's own PATH. */
static bool enter_surroundings(struct bytes surroundings) {
    char *folder = surroundings.start;
    const char *end = folder + surroundings.size;
    size_t count = 0;
    for (const char *byte = folder; byte < end; byte++) {
        count += *byte == '\0';
    }
    char **variables = (char **)allocate((count + 1) * sizeof *variables);
    environ = variables;
    for (char *variable = folder + strlen(folder) + 1; variable < end; variable += strlen(variable) + 1) {
        *variables = variable;
        variables++;
    }
    return folder[0] == '\0' || chdir(folder) == 0;
}

/* In the child. A byte on `seized` says that it is traced. */
__attribute__((noreturn)) static void run_command(const struct session *session, struct bytes surroundings, int seized,
                                                  const sigset_t *mask) {
    char byte = 0;
    if (read(seized, &byte, 1) != 1) {
        _exit(EXIT_TRACER_GONE);
    }
    ignore_signals(session->context.settings.ignored_signals);
    sigprocmask(SIG_SETMASK, mask, NULL);
    if (session->context.settings.warp.has_seed) {
        session->launch->has_random_addresses = personality(personality(ONLY_ASKS) | ADDR_NO_RANDOMIZE) < 0;
    }
    add_filters(session);
    if (enter_surroundings(surroundings)) {
        execvp(session->arguments[0], session->arguments);
    }
    session->launch->exec_error = errno;
    _exit(EXIT_NOT_RUN);
}

static void require(struct session *session, bool has_worked) {
    if (!has_worked) {
        link_fail(&session->context.link, (struct failed_message){.failure = FAILURE_RESOURCES, .error = errno});
    }
}

/* gVisor ignores the options of PTRACE_SEIZE, and they can be set only at a stop. */
static void set_options_again(struct session *session, struct task *child) {
    int tid = child->tracee.tid;
    siginfo_t info;
    ptrace(PTRACE_INTERRUPT, tid, 0, 0);
    /* The main loop hears of the stop too, and lets the child go on. */
    while (waitid(P_PID, tid, &info, WEXITED | WSTOPPED | WNOWAIT | __WALL) != 0 && errno == EINTR) {
    }
    ptrace(PTRACE_SETOPTIONS, tid, 0, session->ptrace_options);
}

static void seize_child(struct session *session, int child) {
    if (ptrace(PTRACE_SEIZE, child, 0, session->ptrace_options) != 0) {
        struct failed_message failure = {.failure = FAILURE_PTRACE, .error = errno};
        if (status_number(child, "TracerPid") > 0) {
            failure.failure = FAILURE_CHILD_ALREADY_TRACED;
        }
        link_fail(&session->context.link, failure);
    }
    session->root_pid = child;
    set_options_again(session, add_task(&session->tasks, child));
}

void launch(struct session *session, const sigset_t *original_mask) {
    session->launch = mmap(NULL, sizeof *session->launch, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(session, session->launch != MAP_FAILED);
    struct bytes surroundings = ask_for_surroundings(session);
    int seized[2];
    require(session, pipe2(seized, O_CLOEXEC) == 0);

    /* If we ignored SIGCHLD, there would be no status to wait for. */
    void (*inherited_disposition)(int) = signal(SIGCHLD, SIG_DFL);
    int child = fork();
    require(session, child >= 0);
    if (child == 0) {
        close(seized[WRITE_END]);
        signal(SIGCHLD, inherited_disposition);
        run_command(session, surroundings, seized[READ_END], original_mask);
    }
    free(surroundings.start);
    seize_child(session, child);
    require(session, write(seized[WRITE_END], "", 1) == 1);
    close(seized[READ_END]);
    close(seized[WRITE_END]);
    let_go_of_descriptors();
}
