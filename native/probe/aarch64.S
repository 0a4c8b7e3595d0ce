#include "asm.h"

.macro syscall_from_array
    mov x8, x0
    ldp x4, x5, [x1, 32]
    ldp x2, x3, [x1, 16]
    ldp x0, x1, [x1]
    svc 0
    ret
.endm

.text
LABEL(_start)
    mov x0, sp
    bl start
LABEL(witnessed_syscall)
    syscall_from_array
LABEL(exempt_code_start)
LABEL(exempt_syscall)
    syscall_from_array
LABEL(exempt_sigreturn)
    mov x8, 139
    svc 0
    brk 0
LABEL(exempt_code_end)
