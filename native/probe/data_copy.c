/* Copies of the kernel's data pages, which ptrace cannot read. */
#include "probe.h"

enum { PROT_READ = 1, PROT_WRITE = 2, PROT_EXEC = 4 };
enum { MAP_SHARED = 1, MAP_PRIVATE = 2, MAP_ANONYMOUS = 0x20, MAP_POPULATE = 0x8000 };
enum { EFAULT = 14, NO_SUCH_OPERATION = -1, SIGNAL_SET_SIZE = 8 };

void *map_zeros(word size, bool shared) {
    long flags = MAP_ANONYMOUS | MAP_POPULATE | (shared ? MAP_SHARED : MAP_PRIVATE);
    long address = SYS(mmap, 0, (long)size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (failed(address)) {
        leave(-address);
    }
    return (void *)address;
}

/* The kernel reads the set before it refuses the operation, so this changes nothing and cannot fault. */
static bool is_readable(word address) {
    return SYS(rt_sigprocmask, NO_SUCH_OPERATION, (long)address, 0, SIGNAL_SET_SIZE) != -EFAULT;
}

void copy_data_pages(void *to, word from, word size) {
    for (word page = 0; page < size; page += PAGE) {
        if (!is_readable(from + page)) {
            continue;
        }
        const volatile word *source = (const word *)(from + page);
        word *target = (word *)((u8 *)to + page);
        for (word i = 0; i < PAGE / sizeof(word); i++) {
            target[i] = source[i];
        }
    }
}

static bool are_equal(const word *a, const word *b, word size) {
    for (word i = 0; i < size / sizeof(word); i++) {
        if (a[i] != b[i]) {
            return false;
        }
    }
    return true;
}

long copy_vdso(word vdso, word data_size, word image_size) {
    void *copy = map_zeros(data_size + image_size, false);
    void *again = map_zeros(data_size + PAGE, false);
    u8 *image = (u8 *)copy + data_size;

    memcpy(image, (const void *)vdso, image_size);
    /* A tick in mid-copy would mix old fields with new. */
    do {
        copy_data_pages(copy, vdso - data_size, data_size);
        copy_data_pages(again, vdso - data_size, data_size);
    } while (!are_equal(copy, again, data_size));

    long error = SYS(mprotect, (long)copy, (long)(data_size + image_size), PROT_READ | PROT_EXEC);
    return error ? error : (long)image;
}
