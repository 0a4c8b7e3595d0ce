#include "sampler/proc.h"

#include <dirent.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PATH_SIZE = 64, FILE_SIZE = 1024, PF_EXITING = 4, PF_KTHREAD = 0x200000, LARGEST_AUXV_TYPE = 0xffff };

/* Fields of /proc/PID/stat, counted from the one after the name. */
enum { STAT_FLAGS = 6, STAT_USER_TIME = 11, STAT_SYSTEM_TIME = 12, STAT_THREADS = 17, STAT_FIELDS };

static ssize_t read_file(u32 pid, const char *name, void *bytes, size_t size) {
    char path[PATH_SIZE];
    (void)snprintf(path, sizeof path, "/proc/%u/%s", pid, name);
    int file = open(path, O_RDONLY);
    if (file < 0) {
        return -1;
    }
    ssize_t length = read(file, bytes, size);
    close(file);
    return length;
}

bool task_exists(u32 id) {
    return getpgid((pid_t)id) >= 0 || errno != ESRCH;
}

bool is_our_users(u32 pid) {
    char path[PATH_SIZE];
    struct stat folder;
    (void)snprintf(path, sizeof path, "/proc/%u", pid);
    return stat(path, &folder) == 0 && folder.st_uid == getuid();
}

bool read_status(u32 pid, struct process_status *status) {
    char text[FILE_SIZE] = "";
    if (read_file(pid, "stat", text, sizeof text - 1) <= 0) {
        return false;
    }
    /* The name may hold any character, parentheses too. */
    const char *opening = strchr(text, '(');
    char *closing = strrchr(text, ')');
    if (opening == NULL || closing == NULL || strlen(closing) < sizeof ") S") {
        return false;
    }
    *closing = '\0';
    *status = (struct process_status){0};
    memcpy(status->name, opening + 1, strnlen(opening + 1, NAME_SIZE - 1));

    char state = closing[2];
    char *next = closing + strlen(") S");
    u64 fields[STAT_FIELDS] = {0};
    for (int i = 1; i < STAT_FIELDS; i++) {
        fields[i] = strtoull(next, &next, 10);
    }
    status->is_kernel_thread = (fields[STAT_FLAGS] & PF_KTHREAD) != 0;
    status->is_exiting = (fields[STAT_FLAGS] & PF_EXITING) != 0;
    status->is_dead = (state == 'Z' || state == 'X') && fields[STAT_THREADS] <= 1;
    status->cpu_ticks = fields[STAT_USER_TIME] + fields[STAT_SYSTEM_TIME];
    return true;
}

static void list_numbers(const char *path, struct buffer *numbers) {
    DIR *folder = opendir(path);
    if (folder == NULL) {
        return;
    }
    for (const struct dirent *entry = readdir(folder); entry != NULL; entry = readdir(folder)) {
        u32 number = strtoul(entry->d_name, NULL, 10);
        if (number != 0) {
            buffer_append(numbers, &number, sizeof number);
        }
    }
    closedir(folder);
}

void list_processes(struct buffer *pids) {
    list_numbers("/proc", pids);
}

void list_threads(u32 pid, struct buffer *tids) {
    char path[PATH_SIZE];
    (void)snprintf(path, sizeof path, "/proc/%u/task", pid);
    list_numbers(path, tids);
}

static bool read_auxv(u32 id, u64 *address) {
    union {
        Elf64_auxv_t wide[FILE_SIZE / sizeof(Elf64_auxv_t)];
        Elf32_auxv_t narrow[FILE_SIZE / sizeof(Elf32_auxv_t)];
    } vector = {0};
    /* It is empty in the middle of an exec. */
    if (read_file(id, "auxv", &vector, sizeof vector) <= 0 || vector.wide[0].a_type == AT_NULL) {
        return false;
    }
    /* Read as 64-bit, a 32-bit vector shows values in the upper halves of its types. */
    bool is_narrow = false;
    *address = 0;
    for (size_t i = 0; i < LENGTH_OF(vector.wide); i++) {
        is_narrow |= vector.wide[i].a_type > LARGEST_AUXV_TYPE;
        if (vector.wide[i].a_type == AT_SYSINFO_EHDR) {
            *address = vector.wide[i].a_un.a_val;
        }
    }
    for (size_t i = 0; is_narrow && i < LENGTH_OF(vector.narrow); i++) {
        if (vector.narrow[i].a_type == AT_SYSINFO_EHDR) {
            *address = vector.narrow[i].a_un.a_val;
        }
    }
    return true;
}

bool read_first_vdso_address(u32 pid, u64 *address) {
    if (read_auxv(pid, address)) {
        return true;
    }
    /* A main thread that has exited shows nothing, while the other threads go on. */
    struct buffer tids = {0};
    list_threads(pid, &tids);
    bool found = tids.size > sizeof(u32) && read_auxv(((const u32 *)tids.bytes)[1], address);
    buffer_free(&tids);
    return found;
}

bool read_vdso_range(u32 pid, struct range *range) {
    char path[PATH_SIZE];
    (void)snprintf(path, sizeof path, "/proc/%u/maps", pid);
    FILE *maps = fopen(path, "r");
    if (maps == NULL) {
        return false;
    }
    char *line = NULL;
    size_t capacity = 0;
    bool found = false;
    while (!found && getline(&line, &capacity, maps) > 0) {
        /* A file can be given any name, but its path starts with a slash. */
        const char *name = strpbrk(line, "/[");
        found = name != NULL && strcmp(name, "[vdso]\n") == 0;
    }
    if (found) {
        char *dash = NULL;
        range->start = strtoull(line, &dash, 16);
        range->size = strtoull(dash + 1, NULL, 16) - range->start;
    }
    free(line);
    (void)fclose(maps);
    return found;
}
