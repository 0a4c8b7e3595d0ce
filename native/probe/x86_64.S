#include "asm.h"

.macro syscall_from_array
    mov %rdi, %rax
    mov (%rsi), %rdi
    mov 16(%rsi), %rdx
    mov 24(%rsi), %r10
    mov 32(%rsi), %r8
    mov 40(%rsi), %r9
    mov 8(%rsi), %rsi
    syscall
    ret
.endm

.text
LABEL(_start)
    mov %rsp, %rdi
    call start
LABEL(witnessed_syscall)
    syscall_from_array
LABEL(exempt_code_start)
LABEL(exempt_syscall)
    syscall_from_array
LABEL(exempt_sigreturn)
    mov $15, %eax
    syscall
    ud2
LABEL(exempt_code_end)
