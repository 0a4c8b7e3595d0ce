/* In `PYTHONPATH=app vdsoscope trace -- python3 app.py`, the variable is meant for the traced command. vdsoscope is a
 * Python program too, and would obey it. So such variables are renamed before our Python starts, each in its place,
 * and vdsoscope/host/launcher.py gives the command their true names. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher.h"

#define HELD_BACK_PREFIX "VDSOSCOPE_FOR_COMMAND_"
#define USER_BASE "PYTHONUSERBASE="

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* After `PYTHONUSERBASE=folder pip install --user`, Python needs that variable to find vdsoscope. */
static bool is_installed_under(const char *user_base, const char *script) {
    char script_there[PATH_MAX];
    struct stat ours;
    struct stat theirs;
    snprintf(script_there, sizeof script_there, "%s/bin/" SCRIPT_NAME, user_base);
    if (stat(script, &ours) != 0 || stat(script_there, &theirs) != 0) {
        return false;
    }
    return ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

static bool is_for_command(const char *variable, const char *script, bool runs_program) {
    if (starts_with(variable, USER_BASE)) {
        return !is_installed_under(variable + strlen(USER_BASE), script);
    }
    /* The other commands report on the loader's variables, such as LD_PRELOAD. Python may need its library path. */
    if (starts_with(variable, "LD_")) {
        return runs_program && !starts_with(variable, "LD_LIBRARY_PATH=");
    }
    return starts_with(variable, "PYTHON");
}

bool hold_back_variables(const char *script, bool runs_program) {
    for (char **variable = environ; *variable != NULL; variable++) {
        if (!is_for_command(*variable, script, runs_program)) {
            continue;
        }
        char *renamed = NULL;
        if (asprintf(&renamed, HELD_BACK_PREFIX "%s", *variable) < 0) {
            return false;
        }
        *variable = renamed;
    }
    return true;
}
