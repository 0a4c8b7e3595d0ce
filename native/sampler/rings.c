#include "sampler/rings.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/memory.h"

enum {
    LARGEST_RING = 256 << 10, /* half of what the kernel lets any user lock for each CPU */
    SMALLEST_RING = 16 << 10,
    LARGEST_RECORD = 4400, /* a mapping with the longest path */
};

struct indexed_record {
    u64 time;
    size_t offset;
    u32 ring;
};

static void unmap_rings(struct rings *rings, u32 count, size_t length) {
    for (u32 i = 0; i < count; i++) {
        munmap(rings->each[i].control, length);
    }
}

static bool map_rings(struct rings *rings, size_t length) {
    for (u32 i = 0; i < rings->count; i++) {
        rings->each[i].control = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, rings->each[i].event, 0);
        if (rings->each[i].control == MAP_FAILED) {
            int error = errno;
            unmap_rings(rings, i, length);
            errno = error;
            return false;
        }
    }
    return true;
}

enum failure open_rings(struct rings *rings, const struct access *access, const u32 *cpus, u32 cpu_count) {
    rings->each = allocate(cpu_count * sizeof *rings->each);
    for (u32 i = 0; i < cpu_count; i++) {
        int event = open_cpu_event(access, cpus[i]);
        if (event < 0 && (errno == ENODEV || errno == EINVAL)) {
            continue; /* that CPU is offline, or does not exist */
        }
        if (event < 0) {
            return FAILURE_EVENT;
        }
        rings->each[rings->count++] = (struct ring){.cpu = cpus[i], .event = event};
    }
    if (rings->count == 0) {
        return FAILURE_EVENT;
    }
    /* The user's other profilers draw on the same allowance of locked memory. */
    size_t page = getpagesize();
    for (size_t size = LARGEST_RING; size >= SMALLEST_RING && size >= page; size /= 2) {
        if (map_rings(rings, page + size)) {
            return FAILURE_NONE;
        }
    }
    return FAILURE_RING;
}

static u64 time_of(const struct perf_event_header *record) {
    if (record->type == PERF_RECORD_SAMPLE) {
        return ((const struct sample_record *)record)->origin.time;
    }
    const char *end = (const char *)record + record->size;
    return ((const struct record_origin *)end - 1)->time;
}

/* The kernel tells of a loss only with the ring's next record, which an idle CPU may never write. So we cause one. */
static void ask_for_losses(const struct ring *ring) {
    cpu_set_t usual;
    cpu_set_t there;
    CPU_ZERO(&there);
    CPU_SET(ring->cpu, &there);
    if (sched_getaffinity(0, sizeof usual, &usual) == 0 && sched_setaffinity(0, sizeof there, &there) == 0) {
        prctl(PR_SET_NAME, program_invocation_short_name);
        sched_setaffinity(0, sizeof usual, &usual);
    }
}

/* Returns whether the ring was so full that records may have been lost. */
static bool copy_ring(struct rings *rings, u32 number) {
    struct perf_event_mmap_page *control = rings->each[number].control;
    const char *data = (const char *)control + control->data_offset;
    u64 head = LOAD(control->data_head);
    size_t size = head - control->data_tail;
    size_t start = control->data_tail % control->data_size;
    size_t before_wrap = control->data_size - start;
    if (before_wrap > size) {
        before_wrap = size;
    }
    size_t offset = rings->records.size;
    buffer_append(&rings->records, data + start, before_wrap);
    buffer_append(&rings->records, data, size - before_wrap);
    STORE(control->data_tail, head);

    while (offset < rings->records.size) {
        const struct perf_event_header *record = (const void *)(rings->records.bytes + offset);
        struct indexed_record indexed = {time_of(record), offset, number};
        buffer_append(&rings->index, &indexed, sizeof indexed);
        offset += record->size;
    }
    return size + LARGEST_RECORD > control->data_size;
}

static void copy_rings(struct rings *rings) {
    for (u32 i = 0; i < rings->count; i++) {
        if (copy_ring(rings, i)) {
            ask_for_losses(&rings->each[i]);
            copy_ring(rings, i);
        }
    }
}

static u64 latest_time(const struct rings *rings) {
    const struct indexed_record *index = (const void *)rings->index.bytes;
    u64 latest = 0;
    for (size_t i = 0; i < rings->index.size / sizeof *index; i++) {
        if (index[i].time > latest) {
            latest = index[i].time;
        }
    }
    return latest;
}

/* A coarse clock gives many records one time. Those of a ring then keep their order. */
static int earlier_first(const void *left, const void *right) {
    const struct indexed_record *a = left;
    const struct indexed_record *b = right;
    if (a->time != b->time) {
        return (a->time > b->time) - (a->time < b->time);
    }
    return (a->offset > b->offset) - (a->offset < b->offset);
}

void read_rings(struct rings *rings, record_handler *handle, void *context) {
    /* A record can depend on an earlier one in another ring, as a sample depends on a mapping. That earlier record was
     * written before the first pass ended, so the second pass is sure to copy it. */
    copy_rings(rings);
    u64 horizon = latest_time(rings);
    copy_rings(rings);

    struct indexed_record *index = (void *)rings->index.bytes;
    size_t count = rings->index.size / sizeof *index;
    if (count == 0) {
        return;
    }
    qsort(index, count, sizeof *index, earlier_first);
    struct buffer later = {0};
    size_t later_count = 0;
    for (size_t i = 0; i < count; i++) {
        const struct perf_event_header *record = (const void *)(rings->records.bytes + index[i].offset);
        if (index[i].time <= horizon) {
            handle(context, index[i].ring, record);
        } else {
            index[later_count++] = (struct indexed_record){index[i].time, later.size, index[i].ring};
            buffer_append(&later, record, record->size);
        }
    }
    rings->index.size = later_count * sizeof *index;
    rings->records.size = 0;
    buffer_append(&rings->records, later.bytes, later.size);
    buffer_free(&later);
}
