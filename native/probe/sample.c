/* Copy a page of kernel data, with a counter reading that two clock readings bracket. */
#include "probe.h"

enum { WORDS = SAMPLE_SIZE / sizeof(word), TRIES = 200 };

static word copy[WORDS];

/* The vDSO's data is read the same way: no load may pass the ones before it. */
static void barrier(void) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

long sample(void) {
    struct sample_request request;
    while (receive(&request, sizeof request)) {
        word vdso = auxv_value(AT_SYSINFO_EHDR);
        const volatile word *page = (const word *)(vdso + (long)request.page);
        struct sample_reply reply = {0};
        int (*gettime)(long, i64 *) = (void *)(vdso + (long)request.function);
        /* Some pages raise SIGBUS. The kernel's own copy just fails. */
        reply.readable = SYS(write, 1, (long)page, 1) == 1;
        if (!reply.readable) send("", 1);
        for (int try = 0; reply.readable && !reply.steady && try < TRIES; try++) {
            for (word i = 0; i < WORDS; i++) {
                copy[i] = page[i];
                __atomic_thread_fence(__ATOMIC_ACQUIRE); /* a sequence count comes before its fields */
            }
            barrier();
            gettime(request.clock, reply.before);
            reply.counter = read_counter();
            gettime(request.clock, reply.after);
            barrier();
            reply.steady = 1;
            for (word i = 0; i < WORDS; i++) reply.steady &= copy[i] == page[i];
        }
        send(&reply, sizeof reply);
        send(copy, sizeof copy);
    }
    return 0;
}
