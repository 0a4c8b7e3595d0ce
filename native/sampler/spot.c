#include "sampler/spot.h"

#include <stdint.h>
#include <string.h>

static u16 offset_in(struct range vdso, u64 address) {
    u64 offset = address - vdso.start;
    if (offset < vdso.size && offset < NOT_IN_VDSO) {
        return offset;
    }
    return NOT_IN_VDSO;
}

static enum image image_of(const struct sample_record *sample, struct range vdso) {
    if (sample->register_abi == PERF_SAMPLE_REGS_ABI_32) {
        return IMAGE_COMPAT;
    }
    if (vdso.start <= UINT32_MAX) {
        return IMAGE_X32;
    }
    return IMAGE_NATIVE;
}

static void find_pointers(const struct sample_record *sample, struct range vdso, struct spot *spot) {
    if (sample->header.size < sizeof *sample || sample->stack_room != STACK_BYTES) {
        return;
    }
    size_t width = sizeof(u64);
    if (spot->image == IMAGE_COMPAT) {
        width = sizeof(u32);
    }
    size_t at = 0;
    for (; at + width <= sample->stack_size && spot->pointer_count < MOST_POINTERS; at += width) {
        u64 value = 0; /* both machines are little-endian */
        memcpy(&value, sample->stack + at, width);
        u16 offset = offset_in(vdso, value);
        if (offset != NOT_IN_VDSO) {
            spot->pointers[spot->pointer_count] = offset;
            spot->pointed_at[spot->pointer_count] = at;
            spot->pointer_count++;
        }
    }
    spot->stack_seen = at;
}

bool find_spot(const struct sample_record *sample, struct range vdso, struct spot *spot) {
    if (sample->register_abi == PERF_SAMPLE_REGS_ABI_NONE || offset_in(vdso, sample->pc) == NOT_IN_VDSO) {
        return false;
    }
    *spot = (struct spot){
        .pc = offset_in(vdso, sample->pc),
        .link = offset_in(vdso, sample->link),
        .image = image_of(sample, vdso),
        .in_kernel = (sample->header.misc & PERF_RECORD_MISC_CPUMODE_MASK) != PERF_RECORD_MISC_USER,
    };
    find_pointers(sample, vdso, spot);
    return true;
}
