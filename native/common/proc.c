#include "common/proc.h"

#include <ctype.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/buffer.h"

enum { DECIMAL = 10 };

/* The fields of /proc/TID/stat, numbered as in proc(5). */
enum stat_field {
    STAT_NAME = 2,
    STAT_STATE = 3,
    STAT_PARENT = 4,
    STAT_FLAGS = 9,
    STAT_MINOR_FAULTS = 10,
    STAT_REAPED_MINOR_FAULTS = 11,
    STAT_MAJOR_FAULTS = 12,
    STAT_REAPED_MAJOR_FAULTS = 13,
    STAT_USER_TIME = 14,
    STAT_SYSTEM_TIME = 15,
    STAT_THREADS = 20,
    STAT_STACK_START = 28,
    STAT_EXIT_SIGNAL = 38,
};

/* The bits of STAT_FLAGS, from the kernel's linux/sched.h. */
enum { PF_EXITING = 0x4, PF_IO_WORKER = 0x10, PF_USER_WORKER = 0x4000, PF_KTHREAD = 0x200000 };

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
    struct buffer text = {0};
    for (;;) {
        char piece[SMALLEST_PAGE];
        ssize_t length = read(file, piece, sizeof piece);
        if (length < 0 && errno == EINTR) {
            continue;
        }
        if (length <= 0) {
            break;
        }
        buffer_append(&text, piece, length);
    }
    close(file);
    if (size != NULL) {
        *size = text.size;
    }
    buffer_append(&text, "", 1);
    return text.bytes;
}

/* Returns the text after "name:" and a tab, or NULL if there is no such line. */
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

/* Returns "" if there is no such field. The task's name may hold blanks and parentheses, so the count starts at the
 * last parenthesis. */
static const char *find_stat_field(const char *text, enum stat_field wanted) {
    const char *separator = strrchr(text, ')');
    for (u32 field = STAT_NAME; field < wanted && separator != NULL; field++) {
        separator = strchr(separator + 1, ' ');
    }
    if (separator == NULL) {
        return "";
    }
    return separator + 1;
}

static u64 number_in_stat(const char *text, enum stat_field field) {
    return strtoull(find_stat_field(text, field), NULL, DECIMAL);
}

/* A kernel thread's name can be longer than TASK_NAME_ROOM, and is then cut short. */
static void copy_name_in_stat(const char *text, char name[TASK_NAME_ROOM]) {
    const char *opening = strchr(text, '(');
    const char *closing = strrchr(text, ')');
    if (opening != NULL && closing != NULL) {
        snprintf(name, TASK_NAME_ROOM, "%.*s", (int)(closing - opening - 1), opening + 1);
    }
}

bool read_task_stat(int tid, struct task_stat *stat) {
    char *text = proc_read(tid, "stat", NULL);
    if (text == NULL) {
        *stat = (struct task_stat){0};
        return false;
    }
    char state = *find_stat_field(text, STAT_STATE);
    u64 flags = number_in_stat(text, STAT_FLAGS);
    *stat = (struct task_stat){
        .is_zombie = state == 'Z',
        .is_exiting = (flags & PF_EXITING) != 0,
        .is_leader = isdigit(*find_stat_field(text, STAT_EXIT_SIGNAL)) != 0, /* any other thread has -1 there */
        .is_kernel_thread = (flags & PF_KTHREAD) != 0,
        .is_io_worker = (flags & (PF_IO_WORKER | PF_USER_WORKER)) != 0,
        .parent = (int)number_in_stat(text, STAT_PARENT),
        .threads = number_in_stat(text, STAT_THREADS),
        .cpu_ticks = number_in_stat(text, STAT_USER_TIME) + number_in_stat(text, STAT_SYSTEM_TIME),
        .own_faults = number_in_stat(text, STAT_MINOR_FAULTS) + number_in_stat(text, STAT_MAJOR_FAULTS),
        .reaped_faults =
            number_in_stat(text, STAT_REAPED_MINOR_FAULTS) + number_in_stat(text, STAT_REAPED_MAJOR_FAULTS),
        .stack_start = number_in_stat(text, STAT_STACK_START),
    };
    copy_name_in_stat(text, stat->name);
    free(text);
    return state != 'X' && stat->threads > 0;
}

/* Bytes 4 to 7 tell the two layouts apart. A 32-bit vector has its first value there, which is never 0. A 64-bit
 * vector has the upper half of its first type there, which is always 0. */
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

bool read_auxv_value(int tid, u32 type, word *value) {
    size_t size = 0;
    char *vector = proc_read(tid, "auxv", &size);
    size_t width = width_of_auxv(vector, size);
    bool has_entries = false;
    *value = 0;
    for (size_t at = 0; at + 2 * width <= size; at += 2 * width) {
        word entry_type = 0; /* both machines are little-endian, so a narrow word can be copied into a wide one */
        memcpy(&entry_type, vector + at, width);
        if (entry_type == AT_NULL) {
            break;
        }
        has_entries = true;
        if (entry_type == type) {
            memcpy(value, vector + at + width, width);
        }
    }
    free(vector);
    return has_entries;
}

word auxv_value(int tid, u32 type) {
    word value = 0;
    read_auxv_value(tid, type, &value);
    return value;
}
