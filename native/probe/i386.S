#include "asm.h"

.macro syscall_from_array
    push %ebx
    push %esi
    push %edi
    push %ebp
    mov 20(%esp), %eax
    mov 24(%esp), %ebp
    mov (%ebp), %ebx
    mov 4(%ebp), %ecx
    mov 8(%ebp), %edx
    mov 12(%ebp), %esi
    mov 16(%ebp), %edi
    mov 20(%ebp), %ebp
    int $0x80
    pop %ebp
    pop %edi
    pop %esi
    pop %ebx
    ret
.endm

.text
LABEL(_start)
    mov %esp, %eax
    sub $12, %esp
    push %eax
    call start
LABEL(witnessed_syscall)
    syscall_from_array
LABEL(exempt_code_start)
LABEL(exempt_syscall)
    syscall_from_array
LABEL(exempt_sigreturn)
    mov $173, %eax
    int $0x80
    ud2
LABEL(exempt_code_end)
