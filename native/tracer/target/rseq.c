#include "tracer/target/rseq.h"

#include <stdlib.h>
#include <sys/ptrace.h>

#include "tracer/target/remote.h"

#define GET_RSEQ_CONFIGURATION 0x420f

/* The kernel's struct rseq and struct rseq_cs. Both are aligned to their size, and are the same for 32-bit code. */
struct rseq_area {
    u32 first_cpu;
    u32 cpu;
    u64 section;
    u64 unused[2];
};

struct critical_section {
    u32 version;
    u32 flags;
    u64 start;
    u64 length;
    u64 abort_handler;
};

/* Thread-local storage lies below the thread pointer on x86, and above it on aarch64. */
enum { SEARCHED_EACH_WAY = 64 << 10, MOST_CPUS = 8192 };

/* Whether the area names a valid critical section that holds `address`. */
static bool is_inside_section(int tid, const struct rseq_area *area, word address, struct critical_section *section) {
    if (area->section == 0 || !peek(tid, area->section, section, sizeof *section)) {
        return false;
    }
    bool is_valid = section->version == 0 && section->abort_handler - section->start >= section->length;
    return is_valid && address - section->start < section->length;
}

static word handler_of_registered(int tid, word area_address, u32 signature, word address) {
    struct rseq_area area;
    struct critical_section section;
    if (area_address == 0 || !peek(tid, area_address, &area, sizeof area) ||
        !is_inside_section(tid, &area, address, &section)) {
        return 0;
    }
    if ((u32)peek_integer(tid, section.abort_handler - sizeof signature, sizeof signature) != signature) {
        return 0;
    }
    return section.abort_handler;
}

/* With no signature to check, this tells a section from other data whose range happens to hold the address. */
static bool looks_like_code(const struct critical_section *section) {
    enum { LONGEST_SECTION = 4096, FARTHEST_HANDLER = 1 << 30 };
    return section->length <= LONGEST_SECTION &&
           labs((long)(section->abort_handler - section->start)) < FARTHEST_HANDLER;
}

static word search_page(int tid, word page, word address) {
    struct rseq_area areas[SMALLEST_PAGE / sizeof(struct rseq_area)];
    if (!is_readable(tid, page) || !peek(tid, page, areas, sizeof areas)) {
        return 0;
    }
    for (const struct rseq_area *area = areas; area < areas + LENGTH_OF(areas); area++) {
        if (area->cpu >= MOST_CPUS || area->section < SMALLEST_PAGE ||
            area->section % sizeof(struct critical_section) != 0) {
            continue;
        }
        struct critical_section section;
        if (is_inside_section(tid, area, address, &section) && looks_like_code(&section)) {
            return section.abort_handler;
        }
    }
    return 0;
}

/* Before Linux 5.13 the kernel does not say where the area is. Every library keeps it in thread-local storage. */
static word search_near(int tid, word thread_pointer, word address) {
    if (thread_pointer < SEARCHED_EACH_WAY) {
        return 0;
    }
    word middle = thread_pointer - thread_pointer % SMALLEST_PAGE;
    word handler = 0;
    for (word distance = 0; handler == 0 && distance < SEARCHED_EACH_WAY; distance += SMALLEST_PAGE) {
        handler = search_page(tid, middle + distance, address);
        if (handler == 0) {
            handler = search_page(tid, middle - distance - SMALLEST_PAGE, address);
        }
    }
    return handler;
}

void abort_critical_section(int tid, struct registers *registers) {
    struct {
        u64 area;
        u32 size;
        u32 signature;
        u64 unused;
    } registered = {0};
    word address = program_counter(registers);
    word handler = 0;
    if (ptrace(GET_RSEQ_CONFIGURATION, tid, sizeof registered, &registered) > 0) {
        handler = handler_of_registered(tid, registered.area, registered.signature, address);
    } else {
        handler = search_near(tid, thread_pointer_of(tid, registers), address);
    }
    if (handler != 0) {
        set_program_counter(registers, handler);
    }
}
