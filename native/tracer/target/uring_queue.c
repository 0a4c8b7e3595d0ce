#include "tracer/target/uring_queue.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tracer/target/proc.h"

enum { NR_PIDFD_OPEN = 434, NR_PIDFD_GETFD = 438 };
enum { ENTRIES_FILE_OFFSET = 0x10000000, ENTRY_SIZE = 64, LARGEST_ARRAY_OFFSET = 1 << 24, OPCODE_COUNT = 256 };

static size_t size_of_indexes(const struct uring_parameters *parameters) {
    if (parameters->flags & URING_HAS_NO_ARRAY) {
        return SMALLEST_PAGE;
    }
    return parameters->array_offset + sizeof(u32) * parameters->entries;
}

static size_t size_of_entry(const struct uring_parameters *parameters) {
    if (parameters->flags & URING_HAS_WIDE_ENTRIES) {
        return 2UL * ENTRY_SIZE;
    }
    return ENTRY_SIZE;
}

/* They come from the program's memory. */
static bool are_sound(const struct uring_parameters *parameters) {
    return parameters->entries > 0 && parameters->entries <= MOST_URING_ENTRIES &&
           parameters->head_offset < SMALLEST_PAGE - sizeof(u32) &&
           parameters->tail_offset < SMALLEST_PAGE - sizeof(u32) && parameters->array_offset < LARGEST_ARRAY_OFFSET;
}

static const u8 *map_part(int ring, size_t size, off_t offset) {
    const u8 *part = mmap(NULL, size, PROT_READ, MAP_SHARED, ring, offset);
    if (part == MAP_FAILED) {
        return NULL;
    }
    return part;
}

struct uring_queue map_uring_queue(int pid, int descriptor, const struct uring_parameters *parameters) {
    struct uring_queue queue = {.parameters = *parameters};
    if (!are_sound(parameters)) {
        return queue;
    }
    int process = (int)syscall(NR_PIDFD_OPEN, pid, 0);
    int ring = (int)syscall(NR_PIDFD_GETFD, process, descriptor, 0);
    queue.indexes = map_part(ring, size_of_indexes(parameters), 0);
    if (queue.indexes != NULL && !(parameters->flags & URING_IS_POLLED)) {
        queue.entries = map_part(ring, parameters->entries * size_of_entry(parameters), ENTRIES_FILE_OFFSET);
    }
    close(ring);
    close(process);
    return queue;
}

void unmap_uring_queue(const struct uring_queue *queue) {
    if (queue->indexes != NULL) {
        munmap((void *)queue->indexes, size_of_indexes(&queue->parameters));
    }
    if (queue->entries != NULL) {
        munmap((void *)queue->entries, queue->parameters.entries * size_of_entry(&queue->parameters));
    }
}

static u32 index_at(const struct uring_queue *queue, size_t offset) {
    return LOAD(*(const u32 *)(queue->indexes + offset));
}

u32 uring_head(const struct uring_queue *queue) {
    return index_at(queue, queue->parameters.head_offset);
}

static u16 opcode_at(const struct uring_queue *queue, u32 position) {
    const struct uring_parameters *parameters = &queue->parameters;
    u32 index = position & (parameters->entries - 1);
    if (!(parameters->flags & URING_HAS_NO_ARRAY)) {
        index = index_at(queue, parameters->array_offset + sizeof(u32) * index);
    }
    if (index >= parameters->entries) {
        return UNKNOWN_OPCODE;
    }
    return queue->entries[index * size_of_entry(parameters)];
}

u32 read_waiting_opcodes(const struct uring_queue *queue, u16 *opcodes, u32 most) {
    u32 head = uring_head(queue);
    u32 waiting = index_at(queue, queue->parameters.tail_offset) - head;
    u32 count = 0;
    for (; count < waiting && count < most; count++) {
        opcodes[count] = opcode_at(queue, head + count);
    }
    return count;
}

static char *describe(int tid, int descriptor) {
    char name[PROC_PATH_ROOM];
    snprintf(name, sizeof name, "fdinfo/%d", descriptor);
    return proc_read(tid, name, NULL);
}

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

bool is_polled_uring(int tid, int descriptor) {
    char *description = describe(tid, descriptor);
    const char *polling_thread = after(description, "\nSqThread:\t");
    bool is_polled = polling_thread != NULL && *polling_thread != '-';
    free(description);
    return is_polled;
}

/* Older kernels give its number, and newer ones its name. */
static u16 parse_opcode(const char *text, const struct names *names) {
    if (isdigit((unsigned char)*text)) {
        return (u16)strtol(text, NULL, 10);
    }
    size_t length = strcspn(text, ",");
    for (int opcode = 0; opcode < OPCODE_COUNT; opcode++) {
        const struct name *name = name_of(names, NAME_TABLE_OPCODE, opcode);
        if (name != NULL && name->size == length && strncasecmp((const char *)name->text, text, length) == 0) {
            return (u16)opcode;
        }
    }
    return UNKNOWN_OPCODE;
}

u32 read_described_opcodes(int tid, int descriptor, const struct names *names, u16 *opcodes, u32 most) {
    char *description = describe(tid, descriptor);
    const char *opcode = after(after(description, "\nSQEs:"), "opcode:");
    u32 count = 0;
    for (; opcode != NULL && count < most; count++) {
        opcodes[count] = parse_opcode(opcode, names);
        opcode = after(opcode, "opcode:");
    }
    free(description);
    return count;
}
