struct saved {
    word frame, thunk;
    union {
        word result, x[19];
    };
    word flags, x16, link, above;
};
#define which x[16]

static inline word argument(const struct saved *s, int n) { return s->x[n]; }
static inline u32 syscall_number(const struct saved *s) { return s->x[8]; }
static inline word syscall_argument(const struct saved *s, int n) { return s->x[n]; }
static inline word thread_pointer(void) { return (word)__builtin_thread_pointer(); }

/* A load and a store could be split by a signal, so even a thread's own counter takes the atomic. */
static inline void increment(u64 *count, int shared) {
    (void)shared;
    __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
}

static inline word return_address(const struct saved *s) { return s->link; }
static inline word caller_stack(const struct saved *s) { return (word)&s->above; }
static inline word without_signature(word address) { return address & ((1ul << 48) - 1); }

static inline void relax(void) { __asm__ volatile("yield"); }
