/* Called with the function's index pushed. Keeps every register; clears ZF if hook() made the call. */
#include "config.inc"

/* Counting a clock_gettime by a thread whose slot is at hand is done here, as known_slot() and count() would. */
gate:
    cmpl $0, 8(%rsp)
    jne save_all
    cmp config + CONFIG_QUICK_CLOCKS(%rip), %edi
    jae save_all
    push %rax
    push %rcx
    mov config + CONFIG_ARENA(%rip), %rcx
    imul $WHO_SIZE, config(%rip), %eax
    movzwl ARENA_WHO + WHO_SOLE(%rcx, %rax), %eax
    and config + CONFIG_SLOT_MASK(%rip), %eax
    jz by_thread_pointer
count:
    imul $SLOT_COUNTERS, %eax, %eax
    add %edi, %eax
    shl $4, %eax
    incq ARENA_COUNTERS(%rcx, %rax)
    xor %eax, %eax
    pop %rcx
    pop %rax
    ret

by_thread_pointer:
    testb $HAS_FSGSBASE, config + CONFIG_MODE(%rip)
    jz 2f
    push %rdx
    push %rsi
    rdfsbase %rdx
    mov %rdx, %rax
    shr $6, %rax
    add config(%rip), %eax
    imul $0x9e3779b1, %eax, %eax
    shr $18, %eax
    movzwl ARENA_HINTS(%rcx, %rax, 2), %eax
    and config + CONFIG_SLOT_MASK(%rip), %eax
    imul $WHO_SIZE, %eax, %esi
    test %rdx, %rdx
    jz 1f
    cmp %rdx, ARENA_WHO(%rcx, %rsi)
    jne 1f
    movzwl ARENA_WHO + WHO_SPACE(%rcx, %rsi), %esi
    cmp config(%rip), %esi
    jne 1f
    pop %rsi
    pop %rdx
    jmp count
1:  pop %rsi
    pop %rdx
2:  pop %rcx
    pop %rax

save_all:
    push %rbp
    mov %rsp, %rbp
.irp register, rax, rdi, rsi, rdx, rcx, r8, r9, r10, r11
    push %\register
.endr
    mov %rsp, %rdi
    and $-16, %rsp
    call hook
    test %eax, %eax
    lea -72(%rbp), %rsp
.irp register, r11, r10, r9, r8, rcx, rdx, rsi, rdi, rax, rbp
    pop %\register
.endr
    ret
