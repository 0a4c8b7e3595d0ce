#include "config.inc"

.macro save number, register
    mov %\register, SAVED(\number)(%esp)
.endm

.macro load number, register
    mov SAVED(\number)(%esp), %\register
.endm

/* Those that the gate and the C may change. */
.macro each_scratch_register do
    \do 0, eax
    \do 1, ecx
    \do 2, edx
    \do 5, ebp
.endm

/* Called with the function's index pushed. Keeps every register; clears ZF if enter_hook() made the call.
 * struct gate_labels says what must hold at each label. */
gate:
    lea -SIZE_OF_HOOK_FRAME(%esp), %esp
gate_has_room:
    each_scratch_register save
    save 3, ebx
    save 6, esi
    save 7, edi
    mov %esp, %ebp
gate_has_saved:
    movl $0, HOOK_FRAME__PROGRESS(%ebp)
    movl $0, HOOK_FRAME__PROGRESS + 4(%ebp)
    call here
here:
    pop %eax
    mov config + SETTING(NONCE) - here(%eax), %eax
    xor %ebp, %eax
    mov %eax, HOOK_FRAME__MARK(%ebp)
gate_is_marked:
    and $-16, %esp
    sub $12, %esp
    push %ebp
    call enter_hook
    mov %ebp, %esp
    xorl $MARK_IS_SPENT, HOOK_FRAME__MARK(%esp)
gate_is_unmarked:
    test %al, %al
    each_scratch_register load
    lea SIZE_OF_HOOK_FRAME(%esp), %esp
gate_returns:
    ret
