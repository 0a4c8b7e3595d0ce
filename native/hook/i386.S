/* Called with the function's index pushed. Keeps every register; clears ZF if enter_hook() made the call. */
#include "config.inc"

gate:
    push %ebp
    mov %esp, %ebp
.irp register, eax, edx, ecx, ebx
    push %\register
.endr
    mov %esp, %eax
    and $-16, %esp
    sub $12, %esp
    push %eax
    call enter_hook
    test %al, %al
    lea -16(%ebp), %esp
.irp register, ebx, ecx, edx, eax, ebp
    pop %\register
.endr
    ret
