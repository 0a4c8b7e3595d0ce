#include "config.inc"

.macro save number, register
    mov %\register, SAVED(\number)(%rsp)
.endm

.macro load number, register
    mov SAVED(\number)(%rsp), %\register
.endm

/* Those that the C may change. */
.macro each_scratch_register do
    \do 0, rax
    \do 1, rcx
    \do 2, rdx
    \do 6, rsi
    \do 7, rdi
    \do 8, r8
    \do 9, r9
    \do 10, r10
    \do 11, r11
.endm

/* Called with the function's index pushed. Keeps every register; clears ZF if enter_hook() made the call.
 * struct gate_labels says what must hold at each label. */
gate:
    lea -SIZE_OF_HOOK_FRAME(%rsp), %rsp
gate_has_room:
    each_scratch_register save
    save 3, rbx
    save 5, rbp
    save 12, r12
    save 13, r13
    save 14, r14
    save 15, r15
    mov %rsp, %rbp
gate_has_saved:
    movq $0, HOOK_FRAME__PROGRESS(%rbp)
    mov config + SETTING(NONCE)(%rip), %eax
    xor %rbp, %rax
    mov %rax, HOOK_FRAME__MARK(%rbp)
gate_is_marked:
    mov %rbp, %rdi
    and $-16, %rsp
    call enter_hook
    mov %rbp, %rsp
    xorq $MARK_IS_SPENT, HOOK_FRAME__MARK(%rsp)
gate_is_unmarked:
    test %al, %al
    each_scratch_register load
    load 5, rbp
    lea SIZE_OF_HOOK_FRAME(%rsp), %rsp
gate_returns:
    ret

/* Never run here: Python copies it into clock_gettime's thunk, after an instruction that puts the config into rcx.
 * It counts a call whose thread's slot is at hand, as known_slot() and count_call() would, and any other goes on at its
 * end. It uses no stack, and only registers that any C function may change and that hold no argument of this one.
 * The function's read of the counter waits for all of it, so each instruction shows in the time of a call. */
#define ROOM_FOR_FIRST_INSTRUCTIONS 24
#define INT3 0xcc
#define WORD_SIZE 8
#define WORDS_PER_COUNTER 2
.if FUNCTION_CLOCK_GETTIME != 0 || SIZE_OF_COUNTER != WORDS_PER_COUNTER * WORD_SIZE
.error "the quick count takes clock_gettime's counters to be a slot's first, and relies on their size"
.endif
quick_start:
    cmp SETTING(QUICK_CLOCKS)(%rcx), %edi
    jae quick_end
    mov SETTING(ARENA)(%rcx), %r8
    mov SETTING(SPACE)(%rcx), %r9d
    imul $SIZE_OF_SLOT, %r9d, %eax
    movzwl ARENA__SLOTS + SLOT__SOLE_THREAD(%r8, %rax), %eax
    and SETTING(SLOT_MASK)(%rcx), %eax
    jz quick_gap_end
count_in_slot_eax:
    imul $COUNTERS_PER_SLOT * WORDS_PER_COUNTER, %eax, %eax
    lea (%rax, %rdi, WORDS_PER_COUNTER), %eax
    incq ARENA__COUNTERS + COUNTER__CALLS(%r8, %rax, WORD_SIZE)
quick_gap:
    .skip ROOM_FOR_FIRST_INSTRUCTIONS, INT3
quick_gap_end:
    testb $MODE_FSGSBASE, SETTING(MODE)(%rcx)
    jz quick_end
    rdfsbase %rdx
    mov %rdx, %rax
    shr $THREAD_POINTER_SHIFT, %rax
    jz quick_end
    add %r9d, %eax
    imul $HASH_FACTOR, %eax, %eax
    shr $32 - HINT_BITS, %eax
    movzwl ARENA__HINTS(%r8, %rax, 2), %eax
    and SETTING(SLOT_MASK)(%rcx), %eax
    imul $SIZE_OF_SLOT, %eax, %ecx
    cmp %rdx, ARENA__SLOTS + SLOT__THREAD_POINTER(%r8, %rcx)
    jne quick_end
    cmp %r9w, ARENA__SLOTS + SLOT__SPACE(%r8, %rcx)
    je count_in_slot_eax
quick_end:
