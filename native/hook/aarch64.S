/* Called with the function's index in x16. Keeps every other register; x16 says if enter_hook() made the call. */
#include "config.inc"

.macro registers op
    \op x0, x1, [sp, 16]
    \op x2, x3, [sp, 32]
    \op x4, x5, [sp, 48]
    \op x6, x7, [sp, 64]
    \op x8, x9, [sp, 80]
    \op x10, x11, [sp, 96]
    \op x12, x13, [sp, 112]
    \op x14, x15, [sp, 128]
    \op x16, x17, [sp, 144]
.endm

gate:
    stp x29, x30, [sp, -176]!
    mov x29, sp
    registers stp
    mrs x0, nzcv
    stp x18, x0, [sp, 160]
    mov x0, sp
    bl enter_hook
    and w0, w0, 1
    str x0, [sp, 144]
    ldp x18, x0, [sp, 160]
    msr nzcv, x0
    registers ldp
    ldp x29, x30, [sp], 176
    ret
