#include "tracer/uring/description.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "common/memory.h"
#include "tracer/base/clock.h"
#include "tracer/target/proc.h"

/* Full queues fit. What follows them can be as long as the program likes. */
enum { LONGEST_DESCRIPTION = 32 << 20 };
enum { TRIES = 20, PAUSE_BETWEEN_TRIES = 100 * MICROSECOND };
enum { DECIMAL = 10, OPCODE_COUNT = 256, OPCODE_EPOLL_CTL = 29, NO_OPCODE = -1 };

/* What follows `label` in `text`; NULL if either is missing. */
static const char *after(const char *text, const char *label) {
    if (text == NULL) {
        return NULL;
    }
    const char *found = strstr(text, label);
    if (found == NULL) {
        return NULL;
    }
    return found + strlen(label);
}

static char *read_description_once(const struct uring_handle *handle) {
    char name[PROC_PATH_ROOM];
    snprintf(name, sizeof name, "fdinfo/%d", handle->descriptor);
    int file = proc_open(handle->tid, name, O_RDONLY);
    if (file < 0) {
        return NULL;
    }
    char *text = NULL;
    size_t used = 0;
    for (size_t room = SMALLEST_PAGE; room <= LONGEST_DESCRIPTION; room *= 2) {
        text = reallocate(text, room + 1);
        ssize_t got = read(file, text + used, room - used);
        if (got > 0) {
            used += got;
        }
        if (used < room) {
            break;
        }
    }
    close(file);
    text[used] = '\0';
    return text;
}

/* NULL if there is none. Newer kernels say nothing of a ring while someone holds its lock. */
static char *read_description(const struct uring_handle *handle) {
    if (!names_its_ring(handle)) {
        return NULL;
    }
    for (int i = 0; i < TRIES; i++) {
        char *text = read_description_once(handle);
        if (text == NULL || strstr(text, "\nSq") != NULL) {
            return text;
        }
        free(text);
        pause_for(PAUSE_BETWEEN_TRIES);
    }
    return NULL;
}

static struct uring_description parse_description(const char *text) {
    const char *polling_thread = after(text, "\nSqThread:\t");
    const char *mask = after(text, "\nSqMask:\t");
    const char *head = after(text, "\nSqHead:\t");
    const char *tail = after(text, "\nSqTail:\t");
    struct uring_description description = {.is_polled = polling_thread != NULL && *polling_thread != '-'};
    if (mask != NULL && head != NULL && tail != NULL) {
        description.has_head = true;
        description.mask = (u32)strtoul(mask, NULL, 0);
        description.head = (u32)strtoul(head, NULL, DECIMAL);
        description.waiting = (u32)strtoul(tail, NULL, DECIMAL) - description.head;
    }
    return description;
}

struct uring_description describe_uring(const struct uring_handle *handle) {
    char *text = read_description(handle);
    struct uring_description description = parse_description(text);
    free(text);
    return description;
}

/* Older kernels give its number, and newer ones its name. */
static int parse_opcode(const char *text, const struct names *names) {
    if (isdigit((unsigned char)*text)) {
        return (u8)strtol(text, NULL, DECIMAL);
    }
    if (strncmp(text, "EPOLL,", strlen("EPOLL,")) == 0) {
        return OPCODE_EPOLL_CTL;
    }
    size_t length = strcspn(text, ",");
    for (int opcode = 0; opcode < OPCODE_COUNT; opcode++) {
        const struct name *name = name_of(names, NAME_TABLE_OPCODE, opcode);
        if (name != NULL && name->size == length && strncasecmp((const char *)name->text, text, length) == 0) {
            return opcode;
        }
    }
    return NO_OPCODE;
}

struct listed_entry {
    u32 index;
    int opcode;
    bool has_second_half;
};

/* Takes the line after `*line`, if that lists an entry. */
static bool next_entry(const char **line, const struct names *names, struct listed_entry *entry) {
    const char *start = after(*line, "\n");
    if (start == NULL) {
        return false;
    }
    char *rest = NULL;
    entry->index = (u32)strtoul(start, &rest, DECIMAL);
    if (strncmp(rest, ": opcode:", strlen(": opcode:")) != 0) {
        return false;
    }
    entry->opcode = parse_opcode(rest + strlen(": opcode:"), names);
    entry->has_second_half = memmem(rest, strcspn(rest, "\n"), ", e0:", strlen(", e0:")) != NULL;
    *line = rest;
    return true;
}

enum listing { LISTING_IS_SHORT, LISTING_IS_WHOLE, LISTING_IS_MIXED };

/* The kernel leaves out what it finds invalid. A wide opcode takes two slots, unless every slot is wide. */
static enum listing judge_listing(const char *list, const struct names *names,
                                  const struct uring_description *description) {
    u32 count = 0;
    bool has_wide_opcode = false;
    bool has_narrow_slots = false;
    struct listed_entry previous = {0};
    for (struct listed_entry entry; next_entry(&list, names, &entry); count++) {
        bool is_two_further = entry.index == ((previous.index + 2) & description->mask);
        has_wide_opcode = has_wide_opcode || is_wide_opcode(entry.opcode);
        has_narrow_slots =
            has_narrow_slots || !entry.has_second_half || (is_wide_opcode(previous.opcode) && is_two_further);
        previous = entry;
    }
    if (has_wide_opcode && (has_narrow_slots || count != description->waiting)) {
        return LISTING_IS_MIXED;
    }
    if (count == 0 || count != description->waiting) {
        return LISTING_IS_SHORT;
    }
    return LISTING_IS_WHOLE;
}

static void take_listing(const char *list, const struct names *names, const struct uring_description *description,
                         bool is_mixed, struct waiting_queue *queue) {
    u32 slot = 0;
    struct listed_entry entry;
    while (slot < queue->most_slots && slot < description->waiting && next_entry(&list, names, &entry)) {
        /* Some kernels lose their place after a wide entry. */
        if (is_mixed && entry.index != ((description->head + slot) & description->mask)) {
            break;
        }
        if (entry.opcode == NO_OPCODE) {
            queue->beyond = UNREAD_TOO_NEW;
            return;
        }
        bool takes_two_slots = is_mixed && is_wide_opcode(entry.opcode) && slot + 1 < queue->most_slots;
        queue->operations[queue->count++] = (struct waiting_operation){(u8)entry.opcode, takes_two_slots, entry.index};
        slot += 1 + takes_two_slots;
    }
    if (slot < description->waiting) {
        queue->beyond = UNREAD_NOT_DESCRIBED;
    }
}

bool read_described_queue(const struct uring_handle *handle, const struct names *names, struct waiting_queue *queue) {
    char *text = read_description(handle);
    const char *list = after(text, "\nSQEs:");
    struct uring_description description = parse_description(text);
    enum listing listing = judge_listing(list, names, &description);
    queue->head = description.head;
    queue->count = 0;
    queue->ends_at_bad_index = false;
    queue->beyond = UNREAD_CHANGED;
    if (listing != LISTING_IS_SHORT) {
        take_listing(list, names, &description, listing == LISTING_IS_MIXED, queue);
    }
    free(text);
    return listing != LISTING_IS_SHORT;
}

struct uring_mapping find_mapped_indexes(const struct uring_handle *handle) {
    struct uring_mapping mapping = {0};
    char *maps = proc_read(handle->tid, "maps", NULL);
    for (char *rest = maps; rest != NULL && mapping.size == 0;) {
        const char *line = strsep(&rest, "\n");
        word start = 0;
        word end = 0;
        word offset = 0;
        word inode = 0;
        if (strstr(line, " anon_inode:[io_uring]") != NULL &&
            sscanf(line, "%lx-%lx %*s %lx %*s %lu", &start, &end, &offset, &inode) == 4 &&
            offset == file_offset_of(AREA_OF_INDEXES) && inode == handle->identity) {
            mapping = (struct uring_mapping){.start = start, .size = end - start};
        }
    }
    free(maps);
    return mapping;
}

bool has_polling_thread(int pid) {
    DIR *threads = proc_list(pid, "task");
    if (threads == NULL) {
        return false;
    }
    bool is_found = false;
    for (int tid = next_number_in(threads); tid >= 0 && !is_found; tid = next_number_in(threads)) {
        char *name = proc_read(tid, "comm", NULL);
        is_found = name != NULL && strncmp(name, "iou-sqp-", strlen("iou-sqp-")) == 0;
        free(name);
    }
    closedir(threads);
    return is_found;
}
