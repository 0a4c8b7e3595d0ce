#include "config.inc"

#define WORD_SIZE 4
#define CONFIG_AND_INDEX SIZE_OF_ANCHOR + WORD_SIZE /* from the anchor: the thunk has pushed it, and then called */

.macro save number, register
    mov %\register, SAVED(\number)(%ebp)
.endm

.macro find_config register
    mov CONFIG_AND_INDEX(%esp), %\register
    and $~FUNCTION_BITS, %\register
.endm

/* Puts the arena into ecx, and the index of this call's stack hint into eax. A fallback needs a second stack while its
 * call holds one, so the function counts too. */
.macro find_stack_hint
    find_config ecx
    mov %esp, %eax
    shr $STACK_POINTER_SHIFT, %eax
    add SETTING(NONCE)(%ecx), %eax
    xor CONFIG_AND_INDEX(%esp), %eax
    imul $HASH_FACTOR, %eax, %eax
    shr $32 - STACK_HINT_BITS, %eax
    mov SETTING(ARENA)(%ecx), %ecx
.endm

/* Called with the sum of the config's address and the function's index pushed. Keeps every register; clears ZF if
 * enter_hook() made the call. struct trampoline_labels says what must hold at each label. */
trampoline:
    lea -SIZE_OF_ANCHOR(%esp), %esp
has_room:
    mov %eax, SPILLED(RESULT)(%esp)
    mov %ecx, SPILLED(SCRATCH)(%esp)
    mov %ebp, SPILLED(FRAME_POINTER)(%esp)
has_spilled:
    movl $0, ANCHOR__PROGRESS(%esp)
    movl $0, ANCHOR__PROGRESS + WORD_SIZE(%esp)
    movl $0, ANCHOR__FRAME(%esp)
    find_config ecx
    mov SETTING(NONCE)(%ecx), %eax
    xor %esp, %eax
    xor $MARK_IS_IDLE, %eax
    mov %eax, ANCHOR__MARK(%esp)
has_anchor:
    find_stack_hint
    testl $TRACER_HAS_GONE, ARENA__LIFELINE(%ecx)
    jnz let_the_call_pass
    mov ARENA__STACK_HINTS(%ecx, %eax, 4), %eax
    jmp try_stack_eax

stack_is_claimed:
    find_stack_hint
    lea ARENA__STACK_HINTS(%ecx, %eax, 4), %ebp
    find_config ecx
    mov ANCHOR__FRAME(%esp), %eax
    cmp STACKS(COUNT)(%ecx), %eax
    jae all_are_claimed
    incl ANCHOR__FRAME(%esp)
    imul STACKS(STEP)(%ecx), %eax
    mov %eax, (%ebp)
try_stack_eax:
    find_config ecx
    and STACKS(MASK)(%ecx), %eax
    mov STACKS(FIRST_FRAME)(%ecx), %ebp
    sub %eax, %ebp
    mov SETTING(NONCE)(%ecx), %ecx
    mov HOOK_FRAME__CLAIM(%ebp), %eax
    cmp %eax, %ecx
    je stack_is_claimed
    lock cmpxchg %ecx, HOOK_FRAME__CLAIM(%ebp)
is_claiming:
    jnz stack_is_claimed
has_claimed:
    save 2, edx
    save 3, ebx
    save 6, esi
    save 7, edi
    mov %esp, HOOK_FRAME__ANCHOR(%ebp)
    movl $0, HOOK_FRAME__READING_MARK(%ebp)
    find_config ecx
    mov STACKS(FIRST_FRAME)(%ecx), %eax
    sub %ebp, %eax
    mov %eax, ANCHOR__FRAME(%esp)
    mov %ebp, %esp
has_switched:
    sub $3 * WORD_SIZE, %esp /* with the argument, that keeps it aligned */
    push %ebp
    call enter_hook
    mov SAVED(2)(%ebp), %edx
    mov HOOK_FRAME__ANCHOR(%ebp), %esp
is_back:
    movl $0, HOOK_FRAME__CLAIM(%ebp)
has_released:
    test %al, %al
restore_and_return:
    mov SPILLED(RESULT)(%esp), %eax
    mov SPILLED(SCRATCH)(%esp), %ecx
    mov SPILLED(FRAME_POINTER)(%esp), %ebp
    lea SIZE_OF_ANCHOR(%esp), %esp
trampoline_returns:
    ret

/* As at has_anchor, up to the end of the trampoline. */
all_are_claimed:
    mov SETTING(ARENA)(%ecx), %ecx
    movl $1, ARENA__CALLS_MISSED(%ecx)
let_the_call_pass:
    xor %eax, %eax
    jmp restore_and_return
trampoline_ends:

/* See real.h. The stack stays aligned as the program had it. */
#define ARGUMENT(index) (2 + index) * WORD_SIZE(%ebp)
.globl call_on_program_stack
.hidden call_on_program_stack
call_on_program_stack:
    push %ebp
    mov %esp, %ebp
    mov ARGUMENT(MOST_ARGUMENTS), %eax
    mov HOOK_FRAME__ANCHOR(%eax), %esp
    sub $2 * WORD_SIZE, %esp
    push ARGUMENT(4)
    push ARGUMENT(3)
    push ARGUMENT(2)
    push ARGUMENT(1)
    push ARGUMENT(0)
    call *HOOK_FRAME__CALLEE(%eax)
    mov %ebp, %esp
    pop %ebp
    ret
