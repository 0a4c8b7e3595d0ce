#include "tracer/target/uring_queue.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tracer/target/proc.h"

enum { ENTRY_SIZE = 64, LARGEST_ARRAY_OFFSET = 1 << 24, BLOCK = SMALLEST_PAGE };

/* One area, read a block at a time. */
struct area_reader {
    size_t size;
    const u8 *borrowed; /* our own short-lived mapping, if the program's would not do */
    bool has_block;
    size_t block_offset;
    u8 block[BLOCK];
};

struct reader {
    const struct uring_parameters *parameters;
    const struct uring_access *access;
    int memory;
    struct area_reader areas[URING_AREAS];
};

/* Before Linux 5.16 every ring has the one inode that eventfds have too. */
static bool is_shared_inode(u64 inode) {
    struct stat status = {0};
    int event = eventfd(0, EFD_CLOEXEC);
    if (event >= 0) {
        fstat(event, &status);
        close(event);
    }
    return status.st_ino == inode;
}

/* 0 if it is no ring. The name comes first, as a stat of any other file might wait for a traced FUSE server. */
static u64 inode_of_uring(const char *path) {
    char target[PROC_PATH_ROOM] = "";
    struct stat status;
    if (readlink(path, target, sizeof target - 1) < 0 || strcmp(target, "anon_inode:[io_uring]") != 0 ||
        stat(path, &status) != 0) {
        return 0;
    }
    return status.st_ino;
}

static u64 identity_from(u64 inode, int pid, int descriptor) {
    if (inode != 0 && is_shared_inode(inode)) {
        return (u64)pid << 32 | (u32)descriptor;
    }
    return inode;
}

u64 identify_uring(int tid, int pid, int descriptor) {
    char name[PROC_PATH_ROOM];
    char path[PROC_PATH_ROOM];
    snprintf(name, sizeof name, "fd/%d", descriptor);
    proc_path(path, tid, name);
    return identity_from(inode_of_uring(path), pid, descriptor);
}

bool names_its_ring(const struct uring_handle *handle) {
    return handle->descriptor >= 0 && identify_uring(handle->tid, handle->pid, handle->descriptor) == handle->identity;
}

static size_t size_of_entry(const struct uring_parameters *parameters) {
    if (parameters->flags & URING_HAS_WIDE_ENTRIES) {
        return 2UL * ENTRY_SIZE;
    }
    return ENTRY_SIZE;
}

size_t size_of_area(const struct uring_parameters *parameters, enum uring_area area) {
    size_t size = BLOCK;
    if (area == AREA_OF_ENTRIES) {
        size = parameters->entries * size_of_entry(parameters);
    } else if (!(parameters->flags & URING_HAS_NO_ARRAY)) {
        size = parameters->array_offset + sizeof(u32) * parameters->entries;
    }
    return (size + BLOCK - 1) / BLOCK * BLOCK;
}

static bool is_offset_below(u32 offset, u32 limit) {
    return offset < limit && offset % sizeof(u32) == 0;
}

/* They come from the program's memory. Some kernels do not say where a resize has put the array. */
static bool are_sound(const struct uring_parameters *parameters) {
    u32 entries = parameters->entries;
    bool knows_array = parameters->array_offset != 0 && is_offset_below(parameters->array_offset, LARGEST_ARRAY_OFFSET);
    return entries > 0 && entries <= MOST_URING_ENTRIES && (entries & (entries - 1)) == 0 &&
           is_offset_below(parameters->head_offset, BLOCK) && is_offset_below(parameters->tail_offset, BLOCK) &&
           (knows_array || (parameters->flags & URING_HAS_NO_ARRAY));
}

/* NULL if it cannot be had. */
static u8 *borrow(const struct uring_handle *handle, enum uring_area area, size_t size, int protection) {
    if (!names_its_ring(handle)) {
        return NULL;
    }
    int ring = copy_descriptor(handle->pid, handle->descriptor);
    if (ring < 0) {
        return NULL;
    }
    /* Another thread may have replaced the descriptor meanwhile. */
    char path[PROC_PATH_ROOM];
    snprintf(path, sizeof path, "/proc/self/fd/%d", ring);
    u8 *mapping = MAP_FAILED;
    if (identity_from(inode_of_uring(path), handle->pid, handle->descriptor) == handle->identity) {
        mapping = mmap(NULL, size, protection, MAP_SHARED, ring, (off_t)file_offset_of(area));
    }
    close(ring);
    if (mapping == MAP_FAILED) {
        return NULL;
    }
    return mapping;
}

/* The kernel does the copying, so a page that is missing is an error and not a SIGBUS. */
static bool copy_block(u8 *to, const u8 *from) {
    struct iovec source = {.iov_base = (void *)from, .iov_len = BLOCK};
    struct iovec target = {.iov_base = to, .iov_len = BLOCK};
    return process_vm_writev(getpid(), &source, 1, &target, 1, 0) == BLOCK;
}

/* Through /proc, where a page that belongs to a userfaultfd is an error. process_vm_readv would wait for it. */
static bool fetch_block(struct reader *reader, enum uring_area which, size_t offset) {
    struct area_reader *area = &reader->areas[which];
    const struct uring_mapping *mapping = &reader->access->mappings[which];
    if (area->borrowed == NULL) {
        if (offset < mapping->size &&
            pread(reader->memory, area->block, BLOCK, (off_t)(mapping->start + offset)) == BLOCK) {
            return true;
        }
        area->size = size_of_area(reader->parameters, which);
        area->borrowed = borrow(&reader->access->handle, which, area->size, PROT_READ);
    }
    return area->borrowed != NULL && copy_block(area->block, area->borrowed + offset);
}

/* `offset` is aligned, and within the area. */
static bool read_u32(struct reader *reader, enum uring_area which, size_t offset, u32 *value) {
    struct area_reader *area = &reader->areas[which];
    size_t block_offset = offset - offset % BLOCK;
    if (!area->has_block || area->block_offset != block_offset) {
        area->block_offset = block_offset;
        area->has_block = fetch_block(reader, which, block_offset);
    }
    memcpy(value, area->block + offset % BLOCK, sizeof *value);
    return area->has_block;
}

static void open_reader(struct reader *reader, const struct uring_parameters *parameters,
                        const struct uring_access *access) {
    *reader = (struct reader){.parameters = parameters, .access = access};
    reader->memory = proc_open(access->mapped_by, "mem", O_RDONLY);
}

static void close_reader(const struct reader *reader) {
    for (int i = 0; i < URING_AREAS; i++) {
        if (reader->areas[i].borrowed != NULL) {
            munmap((void *)reader->areas[i].borrowed, reader->areas[i].size);
        }
    }
    if (reader->memory >= 0) {
        close(reader->memory);
    }
}

bool read_uring_head(const struct uring_parameters *parameters, const struct uring_access *access, u32 *head) {
    if (!are_sound(parameters)) {
        return false;
    }
    struct reader reader;
    open_reader(&reader, parameters, access);
    bool is_read = read_u32(&reader, AREA_OF_INDEXES, parameters->head_offset, head);
    close_reader(&reader);
    return is_read;
}

/* Sets the queue's head, and says how many slots the kernel would look at. */
static bool measure_queue(struct reader *reader, struct waiting_queue *queue, u32 *slots) {
    const struct uring_parameters *parameters = reader->parameters;
    u32 tail = parameters->entries;
    queue->head = 0;
    if (!(parameters->flags & URING_REWINDS) &&
        !(read_u32(reader, AREA_OF_INDEXES, parameters->head_offset, &queue->head) &&
          read_u32(reader, AREA_OF_INDEXES, parameters->tail_offset, &tail))) {
        return false;
    }
    *slots = tail - queue->head;
    if (*slots > parameters->entries) {
        *slots = parameters->entries;
    }
    if (*slots > queue->most_slots) {
        *slots = queue->most_slots;
    }
    return true;
}

/* The index of the entry at a position of the queue. */
static bool read_index(struct reader *reader, u32 position, u32 *index) {
    const struct uring_parameters *parameters = reader->parameters;
    *index = position & (parameters->entries - 1);
    if (parameters->flags & URING_HAS_NO_ARRAY) {
        return true;
    }
    return read_u32(reader, AREA_OF_INDEXES, parameters->array_offset + sizeof(u32) * *index, index);
}

static bool read_operations(struct reader *reader, struct waiting_queue *queue, u32 slots) {
    const struct uring_parameters *parameters = reader->parameters;
    bool is_mixed = (parameters->flags & URING_HAS_MIXED_ENTRIES) != 0;
    for (u32 slot = 0; slot < slots;) {
        u32 index = 0;
        u32 first_bytes = 0;
        if (!read_index(reader, queue->head + slot, &index)) {
            return false;
        }
        if (index >= parameters->entries) {
            queue->ends_at_bad_index = true;
            break;
        }
        if (!read_u32(reader, AREA_OF_ENTRIES, index * size_of_entry(parameters), &first_bytes)) {
            return false;
        }
        struct waiting_operation operation = {.opcode = (u8)first_bytes, .index = index};
        /* Without room for its second half, the kernel fails it and takes one slot. */
        operation.takes_two_slots =
            is_mixed && is_wide_opcode(operation.opcode) && slot + 1 < slots && index + 1 < parameters->entries;
        queue->operations[queue->count++] = operation;
        if (is_mixed && operation.opcode >= KNOWN_OPCODES) {
            queue->beyond = UNREAD_TOO_NEW; /* nothing tells its size, and so where the next one starts */
            break;
        }
        slot += 1 + operation.takes_two_slots;
    }
    return true;
}

bool read_uring_queue(const struct uring_parameters *parameters, const struct uring_access *access,
                      struct waiting_queue *queue) {
    if (!are_sound(parameters)) {
        return false;
    }
    struct reader reader;
    u32 slots = 0;
    queue->count = 0;
    queue->ends_at_bad_index = false;
    queue->beyond = UNREAD_CHANGED;
    open_reader(&reader, parameters, access);
    bool is_read = measure_queue(&reader, queue, &slots) && read_operations(&reader, queue, slots);
    close_reader(&reader);
    return is_read;
}

bool read_uring_field(const struct uring_parameters *parameters, const struct uring_access *access, u32 index,
                      size_t offset, u64 *value) {
    size_t place = index * size_of_entry(parameters) + offset;
    struct reader reader;
    u32 halves[2];
    open_reader(&reader, parameters, access);
    bool is_read = read_u32(&reader, AREA_OF_ENTRIES, place, &halves[0]) &&
                   read_u32(&reader, AREA_OF_ENTRIES, place + sizeof(u32), &halves[1]);
    close_reader(&reader);
    if (is_read) {
        memcpy(value, halves, sizeof *value);
    }
    return is_read;
}

bool write_uring_field(const struct uring_parameters *parameters, const struct uring_access *access, u32 index,
                       size_t offset, u64 value) {
    size_t place = index * size_of_entry(parameters) + offset;
    const struct uring_mapping *mapping = &access->mappings[AREA_OF_ENTRIES];
    struct iovec here = {.iov_base = &value, .iov_len = sizeof value};
    struct iovec there = {.iov_base = (void *)(mapping->start + place), .iov_len = sizeof value};
    if (place < mapping->size && process_vm_writev(access->mapped_by, &here, 1, &there, 1, 0) == sizeof value) {
        return true;
    }
    size_t size = size_of_area(parameters, AREA_OF_ENTRIES);
    u8 *borrowed = borrow(&access->handle, AREA_OF_ENTRIES, size, PROT_READ | PROT_WRITE);
    if (borrowed == NULL) {
        return false;
    }
    there.iov_base = borrowed + place;
    bool is_written = process_vm_readv(getpid(), &there, 1, &here, 1, 0) == sizeof value;
    munmap(borrowed, size);
    return is_written;
}
