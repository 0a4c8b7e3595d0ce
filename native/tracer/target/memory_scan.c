#include "tracer/target/memory_scan.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/memory.h"
#include "tracer/target/proc.h"
#include "tracer/target/remote.h"

/* Either takes about a fifth of a second. */
#define MOST_BYTES_READ (256ULL << 20)
#define MOST_BYTES_MAPPED (32ULL << 30)

/* In an entry of /proc/PID/pagemap. A page with neither has never been written. */
#define IS_PRESENT_OR_SWAPPED (3ULL << 62)

enum { ENTRIES_AT_ONCE = 512 };

struct scan {
    int tid;
    int pagemap;
    word page_size;
    u8 *page; /* room for a copy of one */
    u64 bytes_read;
    u64 bytes_mapped;
    const struct memory_query *query;
};

static bool may_match_in_page(struct scan *scan, word start) {
    scan->bytes_read += scan->page_size;
    if (scan->bytes_read > MOST_BYTES_READ) {
        return true;
    }
    /* A page that cannot be read is a device's. */
    size_t size = peek_some(scan->tid, start, scan->page, scan->page_size);
    const struct memory_query *query = scan->query;
    for (size_t offset = 0; offset < size; offset += query->word_size) {
        word value = 0;
        memcpy(&value, scan->page + offset, query->word_size);
        if (value != 0 && query->is_match(query, start + offset, value)) {
            return true;
        }
    }
    return false;
}

static bool may_match_in_mapping(struct scan *scan, const struct mapping *mapping) {
    scan->bytes_mapped += mapping->end - mapping->start;
    if (scan->bytes_mapped > MOST_BYTES_MAPPED) {
        return true;
    }
    word address = mapping->start;
    while (address < mapping->end) {
        u64 entries[ENTRIES_AT_ONCE];
        ssize_t size = pread(scan->pagemap, entries, sizeof entries, (off_t)(address / scan->page_size * sizeof(u64)));
        if (size < (ssize_t)sizeof(u64)) {
            return true;
        }
        for (size_t i = 0; i < size / sizeof(u64) && address < mapping->end; i++) {
            if ((entries[i] & IS_PRESENT_OR_SWAPPED) != 0 && may_match_in_page(scan, address)) {
                return true;
            }
            address += scan->page_size;
        }
    }
    return false;
}

bool may_have_match(int tid, const struct maps *maps, const struct memory_query *query) {
    struct scan scan = {
        .tid = tid, .pagemap = proc_open(tid, "pagemap", O_RDONLY), .page_size = getpagesize(), .query = query};
    if (scan.pagemap < 0) {
        return true;
    }
    scan.page = allocate(scan.page_size);
    bool may_match = false;
    for (size_t i = 0; i < maps->count && !may_match; i++) {
        const struct mapping *mapping = &maps->list[i];
        if (mapping->is_writable && query->is_in_scope(query, mapping)) {
            may_match = may_match_in_mapping(&scan, mapping);
        }
    }
    free(scan.page);
    close(scan.pagemap);
    return may_match;
}
