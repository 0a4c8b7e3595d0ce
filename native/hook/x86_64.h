struct saved {
    word r11, r10, r9, r8, rcx, rdx, rsi, rdi, result, frame, thunk, which, above;
};

static inline word argument(const struct saved *s, int n) {
    return n == 0 ? s->rdi : n == 1 ? s->rsi : n == 2 ? s->rdx : n == 3 ? s->rcx : s->r8;
}
static inline u32 syscall_number(const struct saved *s) { return s->result; }
static inline word syscall_argument(const struct saved *s, int n) { return n ? s->rsi : s->rdi; }

static inline word thread_pointer(void) {
    word base = 0;
    if (config.mode & MODE_FSGSBASE) __asm__ volatile("rdfsbase %0" : "=r"(base));
    return base;
}

/* One instruction either way, so that a signal cannot split it. */
static inline void increment(u64 *count, int shared) {
    if (shared) __asm__ volatile("lock incq %0" : "+m"(*count));
    else __asm__ volatile("incq %0" : "+m"(*count));
}

static inline word return_address(const struct saved *s) { return s->above; }
static inline word caller_stack(const struct saved *s) { return (word)(&s->above + 1); }
static inline word without_signature(word address) { return address; }

static inline void relax(void) { __asm__ volatile("pause"); }
