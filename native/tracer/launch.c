/* Start the command with the descriptors, signal mask and dispositions that we were given. */
#include "tracer.h"

#include <dirent.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

static volatile struct {
    int error, filtered;
} *outcome;

int launch_error(void) { return outcome->error; }
bool has_vsyscall_filter(void) { return outcome && outcome->filtered; }

/* A vsyscall is a page fault, which ptrace's syscall stops miss and seccomp sees. */
static bool report_vsyscalls(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, instruction_pointer) + 4),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0xffffffff, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE | OUR_FILTER),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {COUNT(code), code};
    if (!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) return true;
    return errno == EACCES && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
           !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

/* A pipe must reach its end when the command closes it, so we keep no copy. */
static void let_go_of_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        int fd = entry->d_name[0] == '.' ? 2 : atoi(entry->d_name);
        if (fd != 2 && fcntl(fd, F_GETFD) == 0) dup3(null, fd, O_CLOEXEC);
    }
    if (folder) closedir(folder);
    close(null);
}

void launch(char **command, const sigset_t *mask) {
    int gate[2];
    outcome = mmap(0, sizeof *outcome, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    void (*on_child)(int) = signal(SIGCHLD, SIG_DFL);
    if (outcome == MAP_FAILED || pipe2(gate, O_CLOEXEC) || (root = fork()) < 0) give_up("fork", errno);
    if (!root) {
        char go;
        close(gate[1]);
        if (read(gate[0], &go, 1) != 1) _exit(125);
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, mask, NULL);
        outcome->filtered = options.vsyscall && report_vsyscalls();
        execvp(command[0], command);
        outcome->error = errno;
        _exit(127);
    }
    if (ptrace(PTRACE_SEIZE, root, 0, trace_options())) {
        int error = errno;
        give_up(status_field(root, "TracerPid") > 0 ? "nested" : "ptrace", error);
    }
    add_task(root);
    if (write(gate[1], "", 1) != 1) give_up("fork", errno);
    close(gate[0]), close(gate[1]);
    let_go_of_descriptors();
}
