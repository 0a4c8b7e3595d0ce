struct saved {
    word ebx, ecx, edx, result, frame, thunk, which, above, arguments[];
};

static inline word argument(const struct saved *s, int n) { return s->arguments[n]; }
static inline u32 syscall_number(const struct saved *s) { return s->result; }
static inline word syscall_argument(const struct saved *s, int n) { return n ? s->ecx : s->ebx; }

/* Only a selector for one of the kernel's three TLS entries is followed. */
static inline word thread_pointer(void) {
    word selector, self = 0;
    __asm__ volatile("mov %%gs, %0" : "=r"(selector));
    if ((u16)selector >= 0x63 && (u16)selector <= 0x73 && !(selector & 4))
        __asm__ volatile("mov %%gs:0, %0" : "=r"(self));
    return self;
}

/* Additions commute, so a signal or a thread between the halves does no harm. */
static inline void increment(u64 *count, int shared) {
    u32 *half = (u32 *)count;
    if (shared) __asm__ volatile("lock addl $1, %0; jnc 1f; lock incl %1; 1:" : "+m"(half[0]), "+m"(half[1]));
    else __asm__ volatile("addl $1, %0; adcl $0, %1" : "+m"(half[0]), "+m"(half[1]));
}

static inline word return_address(const struct saved *s) { return s->above; }
static inline word caller_stack(const struct saved *s) { return (word)(&s->above + 1); }
static inline word without_signature(word address) { return address; }

static inline void relax(void) { __asm__ volatile("pause"); }
