#include "tracer/target/proc.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "common/memory.h"

enum { DECIMAL = 10 };
enum { STAT_FLAGS = 9, PF_EXITING = 0x4, PF_IO_WORKER = 0x10, PF_USER_WORKER = 0x4000 };

void proc_path(char path[PROC_PATH_ROOM], int tid, const char *name) {
    snprintf(path, PROC_PATH_ROOM, "/proc/%d/%s", tid, name);
}

int proc_open(int tid, const char *name, int flags) {
    char path[PROC_PATH_ROOM];
    proc_path(path, tid, name);
    return open(path, flags | O_CLOEXEC);
}

DIR *proc_list(int tid, const char *name) {
    char path[PROC_PATH_ROOM];
    proc_path(path, tid, name);
    return opendir(path);
}

bool proc_stat(int tid, const char *name, struct stat *status) {
    char path[PROC_PATH_ROOM];
    proc_path(path, tid, name);
    return stat(path, status) == 0;
}

int next_number_in(DIR *folder) {
    for (const struct dirent *entry = readdir(folder); entry != NULL; entry = readdir(folder)) {
        if (isdigit((unsigned char)entry->d_name[0])) {
            return (int)strtol(entry->d_name, NULL, DECIMAL);
        }
    }
    return -1;
}

char *proc_read(int tid, const char *name, size_t *size) {
    int file = proc_open(tid, name, O_RDONLY);
    if (file < 0) {
        return NULL;
    }
    size_t room = SMALLEST_PAGE;
    size_t used = 0;
    char *text = allocate(room);
    for (;;) {
        ssize_t got = read(file, text + used, room - used - 1);
        if (got < 0 && errno == EINTR) {
            continue;
        }
        if (got <= 0) {
            break;
        }
        used += got;
        if (used == room - 1) {
            room *= 2;
            text = reallocate(text, room);
        }
    }
    close(file);
    text[used] = '\0';
    if (size != NULL) {
        *size = used;
    }
    return text;
}

/* What follows "name:" and a tab; NULL if there is no such line. */
static const char *find_status_line(const char *status, const char *name) {
    if (status == NULL) {
        return NULL;
    }
    char key[PROC_PATH_ROOM];
    int length = snprintf(key, sizeof key, "\n%s:\t", name);
    const char *line = strstr(status, key);
    if (line == NULL) {
        return NULL;
    }
    return line + length;
}

long status_number(int tid, const char *name) {
    char *status = proc_read(tid, "status", NULL);
    const char *value = find_status_line(status, name);
    long number = -1;
    if (value != NULL) {
        number = strtol(value, NULL, DECIMAL);
    }
    free(status);
    return number;
}

u64 status_field(int tid, const char *name, int index, int base) {
    char *status = proc_read(tid, "status", NULL);
    const char *next = find_status_line(status, name);
    u64 number = 0;
    for (int i = 0; next != NULL && i <= index; i++) {
        char *end = NULL;
        number = strtoull(next, &end, base);
        next = end;
    }
    free(status);
    return number;
}

bool has_ended(int tid) {
    char *status = proc_read(tid, "status", NULL);
    const char *state = find_status_line(status, "State");
    bool ended = state == NULL || *state == 'Z' || *state == 'X';
    free(status);
    return ended;
}

/* By the numbers of proc(5); "" if there is no such field. The second is the name, which may hold anything. */
static const char *find_stat_field(const char *stat, int number) {
    const char *blank = NULL;
    if (stat != NULL) {
        blank = strrchr(stat, ')');
    }
    for (int field = 2; field < number && blank != NULL; field++) {
        blank = strchr(blank + 1, ' ');
    }
    if (blank == NULL) {
        return "";
    }
    return blank + 1;
}

static u64 number_in_stat(const char *stat, int number) {
    return strtoull(find_stat_field(stat, number), NULL, DECIMAL);
}

/* 0 if it cannot be read. */
static u64 stat_field(int tid, int number) {
    char *stat = proc_read(tid, "stat", NULL);
    u64 value = number_in_stat(stat, number);
    free(stat);
    return value;
}

bool read_task_stat(int tid, struct task_stat *stat) {
    enum { STATE = 3, PARENT = 4, MINOR = 10, REAPED_MINOR, MAJOR, REAPED_MAJOR, THREADS = 20, EXIT_SIGNAL = 38 };
    char *text = proc_read(tid, "stat", NULL);
    char state = *find_stat_field(text, STATE);
    *stat = (struct task_stat){
        .is_zombie = state == 'Z',
        .is_leader = *find_stat_field(text, EXIT_SIGNAL) != '-',
        .parent = (int)number_in_stat(text, PARENT),
        .threads = number_in_stat(text, THREADS),
        .own_faults = number_in_stat(text, MINOR) + number_in_stat(text, MAJOR),
        .reaped_faults = number_in_stat(text, REAPED_MINOR) + number_in_stat(text, REAPED_MAJOR),
    };
    free(text);
    return state != '\0' && state != 'X' && stat->threads > 0;
}

bool has_begun_to_end(int tid) {
    return (stat_field(tid, STAT_FLAGS) & PF_EXITING) != 0 || has_ended(tid);
}

bool is_io_worker(int tid) {
    return (stat_field(tid, STAT_FLAGS) & (PF_IO_WORKER | PF_USER_WORKER)) != 0;
}

bool catches_signal(int tid, int signal) {
    enum { HEXADECIMAL = 16 };
    return (status_field(tid, "SigCgt", 0, HEXADECIMAL) >> (signal - 1) & 1) != 0;
}

bool has_real_time_limit(int tid) {
    static const char name[] = "Max realtime timeout";
    char *limits = proc_read(tid, "limits", NULL);
    if (limits == NULL) {
        return false;
    }
    const char *line = strstr(limits, name);
    bool is_limited = false;
    if (line != NULL) {
        const char *soft_limit = line + strlen(name);
        is_limited = isdigit(soft_limit[strspn(soft_limit, " ")]);
    }
    free(limits);
    return is_limited;
}

struct program_message describe_program(int pid) {
    struct program_message program = {.pid = pid};
    char *name = proc_read(pid, "comm", NULL);
    if (name != NULL) {
        name[strcspn(name, "\n")] = '\0';
        memcpy(program.name, name, strnlen(name, sizeof program.name));
    }
    free(name);
    return program;
}

struct thread_message describe_thread(int tid) {
    struct program_message named = describe_program(tid);
    struct thread_message thread = {0};
    if (named.name[0] != '\0') {
        thread.tid = tid;
        memcpy(thread.name, named.name, sizeof thread.name);
    }
    return thread;
}

bool read_cpu_time(int pid, u64 *time) {
    clockid_t clock = 0;
    struct timespec reading;
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &reading) != 0) {
        return false;
    }
    *time = reading.tv_sec * SECOND + reading.tv_nsec;
    return true;
}

/* The first entry's type has an empty upper half only if the entries are of 64-bit words. */
static size_t width_of_auxv(const char *vector, size_t size) {
    u32 after_first_type = 0;
    if (size >= sizeof(u64)) {
        memcpy(&after_first_type, vector + sizeof(u32), sizeof(u32));
    }
    if (after_first_type != 0) {
        return sizeof(u32);
    }
    return sizeof(u64);
}

size_t word_size_of_program(int tid) {
    size_t size = 0;
    char *vector = proc_read(tid, "auxv", &size);
    size_t width = width_of_auxv(vector, size);
    free(vector);
    return width;
}

word auxv_value(int tid, u32 type) {
    size_t size = 0;
    char *vector = proc_read(tid, "auxv", &size);
    size_t width = width_of_auxv(vector, size);
    word found = 0;
    for (size_t at = 0; at + 2 * width <= size; at += 2 * width) {
        word entry_type = 0;
        memcpy(&entry_type, vector + at, width);
        if (entry_type == 0) {
            break;
        }
        if (entry_type == type) {
            memcpy(&found, vector + at + width, width);
        }
    }
    free(vector);
    return found;
}

word initial_stack_pointer(int pid) {
    enum { STAT_STACK_START = 28 };
    return stat_field(pid, STAT_STACK_START);
}
