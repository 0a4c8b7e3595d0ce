/* The command `vdsoscope`. It hands over to `_vdsoscope`, the Python script that is installed beside it.
 *
 * A traced command must inherit the signal dispositions that vdsoscope did. Python ignores SIGPIPE and SIGXFSZ as it
 * starts, and keeps no record of how it found them, so only code that runs before it can tell. */
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "launcher.h"

/* vdsoscope/host/launcher.py reads it: a bit for each signal, as in SigIgn of /proc/PID/status. */
#define IGNORED_SIGNALS_VARIABLE "VDSOSCOPE_IGNORED_SIGNALS"

enum { MOST_LINKS = 40 }; /* as for the kernel */

static unsigned bit_if_ignored(int number) {
    struct sigaction action;
    if (sigaction(number, NULL, &action) != 0 || action.sa_handler != SIG_IGN) {
        return 0;
    }
    return 1U << (number - 1);
}

static bool note_ignored_signals(void) {
    char bits[sizeof "ffffffff"];
    snprintf(bits, sizeof bits, "%x", bit_if_ignored(SIGPIPE) | bit_if_ignored(SIGXFSZ));
    return setenv(IGNORED_SIGNALS_VARIABLE, bits, true) == 0;
}

/* What follows the last slash of `path` becomes `name`, as does the whole if `name` is absolute. */
static bool replace_last_part(char path[PATH_MAX], const char *name) {
    const char *slash = strrchr(path, '/');
    size_t kept = 0;
    if (slash != NULL && name[0] != '/') {
        kept = slash + 1 - path;
    }
    return (size_t)snprintf(path + kept, PATH_MAX - kept, "%s", name) < PATH_MAX - kept;
}

static bool follow_link(char path[PATH_MAX]) {
    char target[PATH_MAX] = "";
    return readlink(path, target, sizeof target - 1) > 0 && replace_last_part(path, target);
}

/* Beside the last link on the way to us that has one: pipx links to its environment, and uv may link on from there
 * into a cache. /proc is not used, as the commands that read files do not need it. */
static bool find_script(char found[PATH_MAX]) {
    char link[PATH_MAX] = "";
    bool is_found = false;
    const char *own_path = (const char *)getauxval(AT_EXECFN);
    bool has_next = own_path != NULL && replace_last_part(link, own_path);
    for (int hops = 0; has_next && hops < MOST_LINKS; hops++) {
        char script[PATH_MAX];
        memcpy(script, link, PATH_MAX);
        if (replace_last_part(script, SCRIPT_NAME) && access(script, F_OK) == 0) {
            memcpy(found, script, PATH_MAX);
            is_found = true;
        }
        has_next = follow_link(link);
    }
    return is_found;
}

/* The program of the script's #! line, with its links followed as far as this user can see. */
static bool find_python(const char *script, char python[PATH_MAX]) {
    char line[PATH_MAX] = "";
    FILE *file = fopen(script, "re");
    if (file == NULL) {
        return false;
    }
    bool has_line = fgets(line, sizeof line, file) != NULL && strncmp(line, "#!", 2) == 0;
    fclose(file);
    if (!has_line) {
        return false;
    }
    char *name = line + 2 + strspn(line + 2, " \t");
    name[strcspn(name, " \t\n")] = '\0';
    snprintf(python, PATH_MAX, "%s", name);
    int hops = 0;
    while (hops < MOST_LINKS && follow_link(python)) {
        hops++;
    }
    return true;
}

/* The kernel gives the same errors for a script as for its interpreter, so each is tried by itself. */
static void explain_failure(const char *script, int error) {
    char python[PATH_MAX];
    const char *remedy = "Reinstall vdsoscope.";
    if (access(script, R_OK | X_OK) != 0) {
        fprintf(stderr, "vdsoscope: cannot run %s: %s\n", script, strerror(errno));
        remedy = "Let this user read and run it, on a file system without noexec, or install vdsoscope as this user.";
    } else if (find_python(script, python) && access(python, X_OK) != 0) {
        bool is_forbidden = errno == EACCES;
        fprintf(stderr, "vdsoscope: cannot run its Python, %s: %s\n", python, strerror(errno));
        remedy = "That Python has moved or was removed. Reinstall vdsoscope.";
        if (is_forbidden) {
            remedy = "This user may not run it, or enter one of its folders. Reinstall vdsoscope with a Python that "
                     "this user may run, such as /usr/bin/python3.";
        }
    } else {
        fprintf(stderr, "vdsoscope: cannot run %s: %s\n", script, strerror(error));
    }
    fprintf(stderr, "  %s\n", remedy);
}

/* Such a command stands in for a program that it runs. cli/__init__.py has the same list. */
static bool is_stand_in(const char *command) {
    return strcmp(command, "trace") == 0 || strcmp(command, "warp") == 0;
}

static int failure_of(const char *command) {
    if (is_stand_in(command)) {
        return EXIT_TRACE_FAILED;
    }
    return EXIT_UNAVAILABLE;
}

int main(int argument_count, char **arguments) {
    const char *command = "";
    if (argument_count > 1) {
        command = arguments[1];
    }
    bool is_doctor = strcmp(command, "doctor") == 0;
    if (is_doctor) {
        continue_under_watch();
    }
    /* Only doctor reports the ban. With it lifted, any other command would answer for surroundings that are not ours.
     */
    if (is_counter_forbidden() && !(is_doctor && allow_counter())) {
        fputs("vdsoscope: this process is forbidden to read the CPU's counter (PR_SET_TSC)\n"
              "  Python cannot start so. Run outside whatever has set that.\n",
              stderr);
        return failure_of(command);
    }

    char script[PATH_MAX];
    if (!find_script(script)) {
        fputs("vdsoscope: cannot find " SCRIPT_NAME " beside this program\n"
              "  Link to the installed vdsoscope instead of copying it.\n",
              stderr);
        return failure_of(command);
    }
    if (access(script, R_OK) == 0 && note_ignored_signals() && hold_back_variables(script, is_stand_in(command))) {
        execv(script, arguments);
    }
    explain_failure(script, errno);
    return failure_of(command);
}
