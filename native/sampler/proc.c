#include "sampler/proc.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/maps.h"
#include "protocol/sampler.h"

bool task_exists(u32 id) {
    return getpgid((pid_t)id) >= 0 || errno != ESRCH;
}

bool is_our_users(u32 pid) {
    struct stat folder;
    return proc_stat((int)pid, "", &folder) && folder.st_uid == getuid();
}

/* Returns -1 if the process has only its main thread, which /proc lists first. */
static int find_second_thread(u32 pid) {
    DIR *threads = proc_list((int)pid, "task");
    if (threads == NULL) {
        return -1;
    }
    next_number_in(threads);
    int second = next_number_in(threads);
    closedir(threads);
    return second;
}

bool read_first_vdso_address(u32 pid, word *address) {
    if (read_auxv_value((int)pid, AT_SYSINFO_EHDR, address)) {
        return true;
    }
    /* A main thread that has exited has no auxiliary vector, but the other threads may still be running. */
    int tid = find_second_thread(pid);
    return tid >= 0 && read_auxv_value(tid, AT_SYSINFO_EHDR, address);
}

bool read_vdso_range(u32 pid, struct range *range) {
    struct maps maps = read_maps((int)pid);
    bool is_found = false;
    for (size_t i = 0; i < maps.count && !is_found; i++) {
        const struct mapping *mapping = &maps.list[i];
        /* A mapped file cannot pass for the vDSO, because a file's path starts with a slash. */
        if (strcmp(mapping->name, "[vdso]") == 0) {
            *range = (struct range){.start = mapping->start, .size = mapping->end - mapping->start};
            is_found = true;
        }
    }
    free_maps(&maps);
    return is_found;
}

void read_title(u32 pid, struct buffer *title) {
    int file = proc_open((int)pid, "cmdline", O_RDONLY);
    if (file < 0) {
        return;
    }
    char bytes[LONGEST_TITLE];
    ssize_t size = read(file, bytes, sizeof bytes);
    close(file);
    if (size > 0) {
        title->size = 0;
        buffer_append(title, bytes, size);
    }
}
