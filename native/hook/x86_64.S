/* Called with the function's index pushed. Keeps every register; clears ZF if hook() made the call. */
#include "config.inc"

gate:
#ifndef __clang__ /* where quick() would restore its own result */
    push %rax
    push %rsi
    mov 24(%rsp), %esi
    call quick
    test %eax, %eax
    pop %rsi
    pop %rax
    jnz 1f
    ret
#endif
1:  push %rbp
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
