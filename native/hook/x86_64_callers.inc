/* The quick count by caller. It counts a call before it is made, if the latest way of its signpost still holds. It checks
 * what follow_way() in shortcuts.h does, but needs no stack and no frame.
 *
 * clock_gettime's thunk jumps here with the thread's slot in eax, the arena in r8, the address space's slot in r9d, and
 * its own quick_end in r11. Nothing is counted before the last instruction, so the tracer may always send a thread back
 * to r11. */
#define ANCHOR (-SIZE_OF_ANCHOR - 16) /* from the stack pointer: where the trampoline would put it */
#define SHORTCUTS ARENA__SHORTCUT_TABLE + SHORTCUT_TABLE__SHORTCUTS
#define SIGNPOSTS ARENA__SHORTCUT_TABLE + SHORTCUT_TABLE__SIGNPOSTS
#define WALK_SLOT(member) ARENA__WALK_SLOTS + WALK_SLOT__##member
#define KEY(member) ENTRY__KEY + ENTRY_KEY__##member
#define COUNTER(member) ENTRY__COUNTER + COUNTER__##member
.if ENTRY_KEY__FUNCTION != 0 || ENTRY_KEY__SLOT != 2 || WAY_SHIFT != 16
.error "the quick count by caller reads a key's function and slot together, and a way in halves"
.endif

/* Puts the place of the next check of the shortcut at rdx into rcx, or jumps to `end` if the list has no more. */
.macro next_place list, end
    mov \list + check + CHECK__PLACE(%rdx), %rcx
    test %rcx, %rcx
    jz \end
.endm

/* Compares words of the stack, as stack_holds() does. r9 is the safe reach. */
.macro check_stack list, is_relative, end
    .set check, 0
    .rept MOST_WRAPPERS
        next_place \list, \end
        cmp %r9, %rcx
        ja quick_caller_misses
        mov ANCHOR(%rsp, %rcx), %rcx
        .if \is_relative
            sub %rsp, %rcx
            sub $ANCHOR, %rcx
        .endif
        cmp %rcx, \list + check + CHECK__VALUE(%rdx)
        jne quick_caller_misses
        .set check, check + SIZE_OF_CHECK
    .endr
\end:
.endm

.macro check_lasting_memory end
    .set check, 0
    .rept MOST_LASTING_CHECKS
        next_place SHORTCUT__LASTING, \end
        mov (%rcx), %ecx
        cmp %ecx, SHORTCUT__LASTING + check + CHECK__VALUE(%rdx)
        jne quick_caller_misses
        .set check, check + SIZE_OF_CHECK
    .endr
\end:
.endm

quick_caller:
    /* The way, as signpost_for() finds it. Its entry goes into r10, and its shortcut into rdx. */
    mov %r9d, %edx
    shl $SIGNPOST_SPACE_SHIFT, %edx
    lea ANCHOR(%rsp, %rdx), %edx
    add (%rsp), %edx
    add %edi, %edx
    imul $HASH_FACTOR, %edx, %edx
    shr $32 - SIGNPOST_BITS, %edx
    imul $SIZE_OF_SIGNPOST, %edx, %edx
    mov SIGNPOSTS(%r8, %rdx), %edx
    movzwl %dx, %r10d
    imul $SIZE_OF_ENTRY, %r10d, %r10d
    lea ARENA__ENTRIES(%r8, %r10), %r10
    shr $WAY_SHIFT, %edx
    and $SHORTCUT_ROOM - 1, %edx
    imul $SIZE_OF_SHORTCUT, %edx, %edx
    lea SHORTCUTS(%r8, %rdx), %rdx

    /* The entry must be this thread's own. One that has fallen back is left to the C, which sees each call return. */
    mov %eax, %ecx
    shl $16, %ecx
    cmp %ecx, KEY(FUNCTION)(%r10)
    jne quick_caller_misses
    cmp %edi, KEY(CLOCK)(%r10)
    jne quick_caller_misses
    mov SHORTCUT__CALLER(%rdx), %ecx
    cmp %ecx, KEY(CALLER)(%r10)
    jne quick_caller_misses
    cmpq $0, COUNTER(FELL_BACK)(%r10)
    jne quick_caller_misses

    /* The shortcut must hold. */
    mov (%rsp), %rcx
    cmp %rcx, SHORTCUT__RETURN_ADDRESS(%rdx)
    jne quick_caller_misses
    imul $SIZE_OF_SLOT, %r9d, %ecx
    mov ARENA__SLOTS + SLOT__VIEW(%r8, %rcx), %ecx
    cmp %ecx, SHORTCUT__VIEW(%rdx)
    jne quick_caller_misses
    mov %rbp, ANCHOR + SPILLED(FRAME_POINTER)(%rsp) /* in the red zone, where a check may look for it */
    mov %esp, %r9d
    not %r9d
    and $SMALLEST_PAGE - 1, %r9d
    sub $ANCHOR + 7, %r9
    check_stack SHORTCUT__RETURN_ADDRESSES, 0, return_addresses_hold
    check_stack SHORTCUT__FRAME_POINTERS, 1, frame_pointers_hold
    check_lasting_memory lasting_memory_holds

    /* A call that is due for timing is left to the C too. */
    imul $SIZE_OF_WALK_SLOT, %eax, %eax
    mov WALK_SLOT(CALLS_UNTIL_TIMING)(%r8, %rax), %ecx
    cmp $1, %ecx
    jbe quick_caller_misses
    dec %ecx
    mov %ecx, WALK_SLOT(CALLS_UNTIL_TIMING)(%r8, %rax)
    mov %r10, %rcx
    sub %r8, %rcx
    mov %ecx, WALK_SLOT(QUICK_ENTRY)(%r8, %rax)
    lea quick_gap - quick_end(%r11), %rdx
    incq COUNTER(CALLS)(%r10)
quick_caller_has_counted:
    jmp *%rdx
quick_caller_misses:
    jmp *%r11
