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

#define SCRIPT_NAME "_vdsoscope"
/* vdsoscope/host/launcher.py reads it: a bit for each signal, as in SigIgn of /proc/PID/status. */
#define IGNORED_SIGNALS_VARIABLE "VDSOSCOPE_IGNORED_SIGNALS"

enum { EXIT_UNAVAILABLE = 3, EXIT_TRACE_FAILED = 125 };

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

/* Through links, such as those of pipx, and without /proc, which the commands that read files do not need. */
static bool find_script(char path[PATH_MAX + sizeof SCRIPT_NAME]) {
    const char *own_path = (const char *)getauxval(AT_EXECFN);
    if (own_path == NULL || realpath(own_path, path) == NULL) {
        return false;
    }
    memcpy(strrchr(path, '/') + 1, SCRIPT_NAME, sizeof SCRIPT_NAME);
    return true;
}

int main(int argument_count, char **arguments) {
    char script[PATH_MAX + sizeof SCRIPT_NAME];
    const char *missing = SCRIPT_NAME;
    if (note_ignored_signals() && find_script(script)) {
        missing = script;
        execv(script, arguments);
    }
    fprintf(stderr, "vdsoscope: cannot run %s: %s\n", missing, strerror(errno));
    fputs("  Link to the installed vdsoscope instead of copying it. If its Python has moved, reinstall it.\n", stderr);
    if (argument_count > 1 && strcmp(arguments[1], "trace") == 0) {
        return EXIT_TRACE_FAILED;
    }
    return EXIT_UNAVAILABLE;
}
