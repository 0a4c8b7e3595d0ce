/* Start the command with the descriptors, signal mask and dispositions that we were given. */
#include "tracer.h"

static volatile int *exec_error;

int launch_error(void) { return *exec_error; }

void launch(char **command, const sigset_t *mask) {
    int gate[2];
    exec_error = mmap(0, sizeof *exec_error, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    void (*on_child)(int) = signal(SIGCHLD, SIG_DFL);
    if (exec_error == MAP_FAILED || pipe2(gate, O_CLOEXEC) || (root = fork()) < 0) give_up("fork", errno);
    if (!root) {
        char go;
        close(gate[1]);
        if (read(gate[0], &go, 1) != 1) _exit(125);
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, mask, NULL);
        execvp(command[0], command);
        *exec_error = errno;
        _exit(127);
    }
    if (ptrace(PTRACE_SEIZE, root, 0, trace_options())) {
        int error = errno;
        give_up(status_field(root, "TracerPid") > 0 ? "nested" : "ptrace", error);
    }
    add_task(root);
    if (write(gate[1], "", 1) != 1) give_up("fork", errno);
    close(gate[0]), close(gate[1]);
}
