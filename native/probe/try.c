/* Try one mechanism. A fault ends the probe, which is an answer too. */
#include "probe.h"

enum { EIO = 5, EINVAL = 22 };

static long try_io_uring(void) {
    struct uring ring;
    return ring_open(&ring) ?: ring_nops(&ring, 1);
}

static long try_rseq(void) {
    static volatile struct {
        u32 cpu_start, cpu, rest[6];
    } __attribute__((aligned(32))) area = {.cpu = -1};
    return SYS(rseq, (long)&area, sizeof area, 0, 0) ?: area.cpu == -1u ? -EIO : 0;
}

#define INSTRUCTION(name, text, ...)                 \
    static long try_##name(void) {                   \
        __asm__ volatile(text::: "cc", __VA_ARGS__); \
        return 0;                                    \
    }

#ifdef __aarch64__
INSTRUCTION(cntvct, "mrs x0, cntvct_el0", "x0")
INSTRUCTION(rndr, "mrs x0, s3_3_c2_c4_0", "x0")
#else
INSTRUCTION(rdtsc, "rdtsc", "eax", "edx")
INSTRUCTION(rdtscp, "rdtscp", "eax", "ecx", "edx")
INSTRUCTION(rdpid, ".byte 0xf3, 0x0f, 0xc7, 0xf8", "eax")
INSTRUCTION(rdrand, "rdrand %%eax", "eax")
INSTRUCTION(rdseed, "rdseed %%eax", "eax")
#endif

#ifdef __x86_64__
static long try_hypervisor(void) {
    u32 leaf = 1, name[3];
    __asm__ volatile("cpuid" : "+a"(leaf), "=b"(name[0]), "=c"(name[1]), "=d"(name[2]));
    if (!(name[1] >> 31)) return 0;
    leaf = 0x40000000;
    __asm__ volatile("cpuid" : "+a"(leaf), "=b"(name[0]), "=c"(name[1]), "=d"(name[2]));
    send(name, sizeof name);
    return 0;
}

static long try_vsyscall(void) {
    long now[2] = {0};
    return ((long (*)(long *, void *))VSYSCALL_PAGE)(now, 0) ?: now[0] | now[1] ? 0 : -EIO;
}

static long try_vsyscall_read(void) {
    (void)*(volatile char *)VSYSCALL_PAGE;
    return 0;
}
#endif

long try_mechanism(const char *name) {
#define TRY(what) \
    if (same(name, #what)) return try_##what()
    TRY(io_uring);
    TRY(rseq);
    TRY(hook);
    TRY(attach);
#ifdef __aarch64__
    TRY(cntvct);
    TRY(rndr);
#else
    TRY(rdtsc);
    TRY(rdtscp);
    TRY(rdpid);
    TRY(rdrand);
    TRY(rdseed);
#endif
#ifdef __x86_64__
    TRY(hypervisor);
    TRY(vsyscall);
    TRY(vsyscall_read);
#endif
    return -EINVAL;
}
