/* Reads an io_uring's submission queue out of a process. It keeps nothing of the ring between two calls, so the ring
 * lives no longer for being watched, and no read can fault or wait for the program. */
#ifndef TARGET_URING_QUEUE_H
#define TARGET_URING_QUEUE_H

#include "protocol/record.h"

enum { MOST_URING_ENTRIES = 32768 };

/* IORING_SETUP_*. The other known flags do not change how the queue is read. */
enum {
    URING_IS_POLLED = 1 << 1,
    URING_HAS_WIDE_ENTRIES = 1 << 10,
    URING_IS_IN_USER_MEMORY = 1 << 14,
    URING_HAS_ONLY_AN_INDEX = 1 << 15,
    URING_HAS_NO_ARRAY = 1 << 16,
    URING_HAS_MIXED_ENTRIES = 1 << 19,
    URING_REWINDS = 1 << 20,
    KNOWN_URING_FLAGS = (1 << 21) - 1,
};

enum { OPCODE_NOP128 = 63, OPCODE_URING_CMD128, KNOWN_OPCODES };

/* The kernel's struct io_uring_params, the same on every ABI. The offsets are within the area of indexes. */
struct uring_parameters {
    u32 entries;
    u32 completion_entries;
    u32 flags;
    u32 not_needed[7];
    u32 head_offset;
    u32 tail_offset;
    u32 other_offsets[4];
    u32 array_offset;
    u32 reserved;
    u64 entries_address; /* with URING_IS_IN_USER_MEMORY, as for indexes_address */
    u32 completion_offsets[8];
    u64 indexes_address;
};

enum uring_area { AREA_OF_INDEXES, AREA_OF_ENTRIES, URING_AREAS };

/* The offset at which a program maps the area from the ring's descriptor. */
static inline u64 file_offset_of(enum uring_area area) {
    enum { ENTRIES_FILE_OFFSET = 0x10000000 };
    if (area == AREA_OF_ENTRIES) {
        return ENTRIES_FILE_OFFSET;
    }
    return 0;
}

struct uring_mapping {
    word start;
    word size; /* 0 if there is none */
};

/* A thread's descriptor, and the ring that it should name. */
struct uring_handle {
    int tid;
    int pid;
    int descriptor; /* -1 if there is none */
    u64 identity;
};

/* The two ways to a ring's memory. The second is for kernels that let nobody else read the program's mappings. */
struct uring_access {
    int mapped_by; /* a thread */
    const struct uring_mapping *mappings;
    struct uring_handle handle;
};

struct waiting_operation {
    u8 opcode;
    bool takes_two_slots;
    u32 index; /* of its entry */
};

/* What an io_uring_enter would submit. The caller gives `operations` room for `most_slots`. */
struct waiting_queue {
    u32 most_slots;
    u32 head;
    u32 count;
    bool ends_at_bad_index; /* the kernel steps over that slot and stops, without counting it */
    enum unread beyond;     /* why any operation after these is not known */
    struct waiting_operation *operations;
};

size_t size_of_area(const struct uring_parameters *parameters, enum uring_area area);

/* What tells a ring from all others; 0 if the descriptor is not a ring's, or cannot be examined. */
u64 identify_uring(int tid, int pid, int descriptor);

bool names_its_ring(const struct uring_handle *handle);

/* Both fail if the parameters make no sense, or the memory cannot be read. */
bool read_uring_head(const struct uring_parameters *parameters, const struct uring_access *access, u32 *head);
bool read_uring_queue(const struct uring_parameters *parameters, const struct uring_access *access,
                      struct waiting_queue *queue);

/* These two take the 8 bytes at an aligned `offset` in one entry. */
bool read_uring_field(const struct uring_parameters *parameters, const struct uring_access *access, u32 index,
                      size_t offset, u64 *value);
bool write_uring_field(const struct uring_parameters *parameters, const struct uring_access *access, u32 index,
                       size_t offset, u64 value);

static inline bool is_wide_opcode(u32 opcode) {
    return opcode == OPCODE_NOP128 || opcode == OPCODE_URING_CMD128;
}

#endif
