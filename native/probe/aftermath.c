/* Time the same warm piece of work several times over, right after a syscall, a vDSO call or nothing. */
#include "probe.h"

enum { BRANCHES = 400, PAGES = 48, LINES = 384, LINE_SIZE = 64 };

static u8 pattern[BRANCHES];
static void *memory[PAGES * PAGE / sizeof(void *)] __attribute__((aligned(PAGE)));

#define STEP(n) \
    static void step##n(void) { __asm__ volatile(".rept " #n "; nop; .endr"); }
STEP(0)
STEP(1) STEP(2) STEP(3)

    /* Conditional and indirect branches in a pattern that a warm predictor has learnt. */
    static __attribute__((noinline)) void branches(void) {
    void (*volatile steps[4])(void);
    steps[0] = step0, steps[1] = step1, steps[2] = step2, steps[3] = step3;
    for (int i = 0; i < BRANCHES; i++) {
        if (pattern[i] & 4) __asm__ volatile("nop");
        if (pattern[i] & 8) __asm__ volatile("nop; nop");
        if (!(i & 3)) steps[pattern[i] & 3]();
    }
}

/* A chain through 24 KiB on 48 pages: it just fits the first-level cache and TLB. */
static __attribute__((noinline)) void chase(void) {
    void *at = memory;
    for (int i = 0; i < LINES; i++) at = *(void *volatile *)at;
}

static void **line(u32 n) {
    n = n * 149 % LINES;
    return (void **)((u8 *)memory + n * 7 % PAGES * PAGE + (n + n / 192) % 64 * LINE_SIZE);
}

/* Adds up the counter's cycles of each pass in `passes`. */
long aftermath(word gettimeofday, long kind, long after, struct pass_cycles *passes, word count) {
    void (*work)(void) = kind == WORK_CACHE ? chase : branches;
    long now[2], result = 0;
    for (u32 i = 0, random = 1; i < BRANCHES; i++) pattern[i] = (random = random * 1103515245 + 12345) >> 20;
    for (u32 i = 0; i < LINES; i++) *line(i) = line((i + 1) % LINES);
    memset(passes, 0, sizeof *passes);
    while (count--) {
        if (after == AFTER_VDSO) result |= ((int (*)(long *, void *))gettimeofday)(now, 0);
        if (after == AFTER_SYSCALL) result |= inline_syscall(NR_gettimeofday, (long)now, 0, 0);
        for (int pass = 0; pass < AFTERMATH_PASSES; pass++) {
            u64 start = read_counter();
            work();
            passes->sums[pass] += read_counter() - start;
        }
    }
    return result;
}
