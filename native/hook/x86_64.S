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
 * end. It uses no stack, and only the registers that the function's own read of the counter changes. */
#define ROOM_FOR_FIRST_INSTRUCTIONS 24
#define INT3 0xcc
.if FUNCTION_CLOCK_GETTIME != 0 || SIZE_OF_COUNTER != 1 << 4 || SIZE_OF_SLOT != 1 << 6
.error "the quick count takes clock_gettime's counters to be a slot's first, and relies on these two sizes"
.endif
quick_start:
    cmp SETTING(QUICK_CLOCKS)(%rcx), %edi
    jae quick_end
    mov SETTING(SPACE)(%rcx), %eax
    shl $6, %eax
    add SETTING(ARENA)(%rcx), %rax
    movzwl ARENA__SLOTS + SLOT__SOLE_THREAD(%rax), %eax
    and SETTING(SLOT_MASK)(%rcx), %eax
    jz quick_gap_end
count_in_slot_eax:
    imul $COUNTERS_PER_SLOT, %eax, %eax
    add %edi, %eax
    shl $4, %eax
    add SETTING(ARENA)(%rcx), %rax
    incq ARENA__COUNTERS + COUNTER__CALLS(%rax)
quick_gap:
    .skip ROOM_FOR_FIRST_INSTRUCTIONS, INT3
quick_gap_end:
    testb $MODE_FSGSBASE, SETTING(MODE)(%rcx)
    jz quick_end
    rdfsbase %rdx
    mov %rdx, %rax
    shr $THREAD_POINTER_SHIFT, %rax
    jz quick_end
    add SETTING(SPACE)(%rcx), %eax
    imul $HASH_FACTOR, %eax, %eax
    shr $32 - HINT_BITS, %eax
    add %eax, %eax
    add SETTING(ARENA)(%rcx), %rax
    movzwl ARENA__HINTS(%rax), %eax
    and SETTING(SLOT_MASK)(%rcx), %eax
    shl $6, %eax
    add SETTING(ARENA)(%rcx), %rax
    cmp %rdx, ARENA__SLOTS + SLOT__THREAD_POINTER(%rax)
    jne quick_end
    movzwl ARENA__SLOTS + SLOT__SPACE(%rax), %edx
    sub SETTING(ARENA)(%rcx), %rax
    shr $6, %eax
    cmp SETTING(SPACE)(%rcx), %edx
    je count_in_slot_eax
quick_end:
