/* The little of libc that the probe needs. */
#include "probe.h"

/* volatile keeps the compiler from turning these loops into calls to themselves. */
void *memset(void *to, int byte, __SIZE_TYPE__ size) {
    for (volatile u8 *p = to; size--;) *p++ = byte;
    return to;
}

void *memcpy(void *to, const void *from, __SIZE_TYPE__ size) {
    const u8 *source = from;
    for (volatile u8 *p = to; size--;) *p++ = *source++;
    return to;
}

int same(const char *a, const char *b) {
    while (*a && *a == *b) a++, b++;
    return *a == *b;
}

word hex(const char **text) {
    for (word value = 0;; ++*text) {
        char c = **text;
        if (c >= '0' && c <= '9') value = value * 16 + (c - '0');
        else if (c >= 'a' && c <= 'f') value = value * 16 + (c - 'a' + 10);
        else return value;
    }
}

int receive(void *to, word size) {
    for (word done = 0; done < size;) {
        long got = SYS(read, 0, (long)to + done, size - done);
        if (got <= 0) return 0;
        done += got;
    }
    return 1;
}

void send(const void *from, word size) {
    for (word done = 0; done < size;) {
        long put = SYS(write, 1, (long)from + done, size - done);
        if (put <= 0) leave(put ? -put : 1);
        done += put;
    }
}

void leave(long status) {
    for (;;) SYS(exit_group, status);
}

long on_signal(int signal, void (*handler)(int, void *, void *)) {
    enum { SA_SIGINFO = 4, SA_RESTORER = 0x04000000, SIG_UNBLOCK = 1 };
    struct {
        void *handler;
        word flags;
        void *restorer;
        u32 mask[2];
    } action = {handler, SA_SIGINFO | SA_RESTORER, exempt_sigreturn, {0, 0}};
    u32 set[2] = {1u << (signal - 1), 0};
    SYS(rt_sigprocmask, SIG_UNBLOCK, (long)set, 0, sizeof set);
    return SYS(rt_sigaction, signal, (long)&action, 0, sizeof set);
}
