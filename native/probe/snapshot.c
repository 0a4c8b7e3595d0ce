/* Write the vDSO's address, the size of the maps text, that text, and the whole vDSO mapping. */
#include "probe.h"

static char maps[1 << 16];

static word read_maps(void) {
    long fd = SYS(openat, -100, (long)"/proc/self/maps", 0), got;
    word size = 0;
    while (fd >= 0 && (got = SYS(read, fd, (long)maps + size, sizeof maps - 1 - size)) > 0) size += got;
    return size;
}

static word end_by_maps(word vdso) {
    for (const char *at = maps; *at;) {
        word start = hex(&at);
        at++;
        word end = hex(&at);
        if (start <= vdso && vdso < end) return end;
        while (*at && *at++ != '\n') continue;
    }
    return 0;
}

/* Without /proc: the section headers are the last thing in the image. */
static word end_by_header(word vdso) {
    word section_headers = *(word *)(vdso + 24 + 2 * sizeof(word));
    const u16 *sizes = (const u16 *)(vdso + 28 + 3 * sizeof(word));
    word page = auxv_value(6 /* AT_PAGESZ */);
    return vdso + ((section_headers + sizes[3] * sizes[4] + page - 1) & -page);
}

long snapshot(void) {
    word vdso = auxv_value(AT_SYSINFO_EHDR);
    struct snapshot_header header = {.vdso = vdso, .maps_size = read_maps()};
    send(&header, sizeof header);
    send(maps, header.maps_size);
    if (vdso) send((void *)vdso, (end_by_maps(vdso) ?: end_by_header(vdso)) - vdso);
    return 0;
}
