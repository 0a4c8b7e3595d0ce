/* Called with the function's index pushed. Keeps every register; clears ZF if enter_hook() made the call. */
#include "config.inc"

/* A clock_gettime that is only counted, by a thread whose slot is at hand, is done here. It is what known_slot()
 * and count_call() would do. */
gate:
    cmpl $FUNCTION_CLOCK_GETTIME, 8(%rsp)
    jne save_all
    cmp SETTING(QUICK_CLOCKS)(%rip), %edi
    jae save_all
    push %rax
    push %rcx
    mov SETTING(ARENA)(%rip), %rcx
    imul $SIZE_OF_SLOT, SETTING(SPACE)(%rip), %eax
    movzwl ARENA__SLOTS + SLOT__SOLE_THREAD(%rcx, %rax), %eax
    and SETTING(SLOT_MASK)(%rip), %eax
    jz by_thread_pointer

/* eax is the slot. */
count:
.if FUNCTION_CLOCK_GETTIME != 0 || SIZE_OF_COUNTER != 1 << 4
.error "the gate takes clock_gettime's counters to be a slot's first, and of 16 bytes each"
.endif
    imul $COUNTERS_PER_SLOT, %eax, %eax
    add %edi, %eax
    shl $4, %eax
    incq ARENA__COUNTERS + COUNTER__CALLS(%rcx, %rax)
    xor %eax, %eax
    pop %rcx
    pop %rax
    ret

by_thread_pointer:
    testb $MODE_FSGSBASE, SETTING(MODE)(%rip)
    jz no_thread_pointer
    push %rdx
    push %rsi
    rdfsbase %rdx
    mov %rdx, %rax
    shr $THREAD_POINTER_SHIFT, %rax
    add SETTING(SPACE)(%rip), %eax
    imul $HASH_FACTOR, %eax, %eax
    shr $32 - HINT_BITS, %eax
    movzwl ARENA__HINTS(%rcx, %rax, 2), %eax
    and SETTING(SLOT_MASK)(%rip), %eax
    imul $SIZE_OF_SLOT, %eax, %esi
    test %rdx, %rdx
    jz wrong_hint
    cmp %rdx, ARENA__SLOTS + SLOT__THREAD_POINTER(%rcx, %rsi)
    jne wrong_hint
    movzwl ARENA__SLOTS + SLOT__SPACE(%rcx, %rsi), %esi
    cmp SETTING(SPACE)(%rip), %esi
    jne wrong_hint
    pop %rsi
    pop %rdx
    jmp count
wrong_hint:
    pop %rsi
    pop %rdx
no_thread_pointer:
    pop %rcx
    pop %rax

/* Builds the struct saved of x86_64.h. */
save_all:
    push %rbp
    mov %rsp, %rbp
.irp register, rax, rdi, rsi, rdx, rcx, r8, r9, r10, r11
    push %\register
.endr
    mov %rsp, %rdi
    and $-16, %rsp
    call enter_hook
    test %al, %al
    lea -9 * 8(%rbp), %rsp
.irp register, r11, r10, r9, r8, rcx, rdx, rsi, rdi, rax, rbp
    pop %\register
.endr
    ret
