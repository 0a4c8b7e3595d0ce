#include "config.inc"

/* Those that the C may change, and that are not spilled. */
.macro scratch_registers do
    \do x2, x3, [x29, SAVED(2)]
    \do x4, x5, [x29, SAVED(4)]
    \do x6, x7, [x29, SAVED(6)]
    \do x8, x9, [x29, SAVED(8)]
    \do x10, x11, [x29, SAVED(10)]
    \do x12, x13, [x29, SAVED(12)]
    \do x14, x15, [x29, SAVED(14)]
    \do x18, x19, [x29, SAVED(18)]
.endm

/* Puts the address of this call's stack hint into x1. A fallback needs a second stack while its call holds one, so the
 * function counts too. */
.macro find_stack_hint
    mov x0, sp
    ldr w1, config + SETTING(NONCE)
    add x0, x1, x0, lsr STACK_POINTER_SHIFT
    eor w0, w0, w16
    mov w1, HASH_FACTOR & 0xffff
    movk w1, HASH_FACTOR >> 16, lsl 16
    mul w0, w0, w1
    lsr w0, w0, 32 - STACK_HINT_BITS
    ldr x1, config + SETTING(ARENA)
    add x1, x1, x0, lsl 2
    add x1, x1, ARENA__STACK_HINTS >> 12, lsl 12
    add x1, x1, ARENA__STACK_HINTS & 0xfff
.endm

/* Called with the function's index in x16. Keeps every other register, and the flags; x16 says if enter_hook() made the
 * call. struct trampoline_labels says what must hold at each label. The thunk has saved x16, so that counts as unchanged. */
trampoline:
    sub sp, sp, SIZE_OF_ANCHOR
has_room:
    stp x0, x1, [sp, SPILLED(RESULT)]
    stp x17, x29, [sp, SPILLED(DECIDING)]
has_spilled:
    mov x0, sp
    ldr w1, config + SETTING(NONCE)
    eor w0, w0, w1
    eor w0, w0, MARK_IS_IDLE
    stp x0, xzr, [sp, ANCHOR__MARK] /* that also clears the count of tries, and the progress */
has_anchor:
    ldr x0, config + SETTING(ARENA)
    ldr w0, [x0, ARENA__LIFELINE]
    and w0, w0, TRACER_HAS_GONE
    cbnz w0, let_the_call_pass
    find_stack_hint
    ldr w0, [x1]
    b try_stack_w0

stack_is_claimed:
    find_stack_hint
    ldr w0, [sp, ANCHOR__FRAME]
    ldr w17, config + STACKS(COUNT)
    sub w17, w17, w0
    cbz w17, all_are_claimed
    add w17, w0, 1
    str w17, [sp, ANCHOR__FRAME]
    ldr w17, config + STACKS(STEP)
    mul w0, w0, w17
    str w0, [x1]
try_stack_w0:
    ldr w1, config + STACKS(MASK)
    and w0, w0, w1
    ldr x29, config + STACKS(FIRST_FRAME)
    sub x29, x29, x0
    ldr w1, config + SETTING(NONCE)
try_to_claim:
    ldaxr w17, [x29]
    eor w17, w17, w1
    cbz w17, stack_is_claimed
    stlxr w17, w1, [x29]
is_claiming:
    cbnz w17, try_to_claim
has_claimed:
    scratch_registers stp
    stp x20, x21, [x29, SAVED(20)]
    stp x22, x23, [x29, SAVED(22)]
    stp x24, x25, [x29, SAVED(24)]
    stp x26, x27, [x29, SAVED(26)]
    str x28, [x29, SAVED(28)]
    str x16, [x29, SAVED(16)]
    mrs x1, nzcv
    stp x30, x1, [x29, SAVED(30)]
    str w0, [sp, ANCHOR__FRAME]
    mov x0, sp
    str x0, [x29, HOOK_FRAME__ANCHOR]
    str wzr, [x29, HOOK_FRAME__READING_MARK]
    mov sp, x29
has_switched:
    mov x0, x29
    bl enter_hook
    and w16, w0, 1
    scratch_registers ldp
    ldp x30, x1, [x29, SAVED(30)]
    msr nzcv, x1
    ldr x0, [x29, HOOK_FRAME__ANCHOR]
    mov sp, x0
is_back:
    stlr wzr, [x29]
has_released:
    ldp x0, x1, [sp, SPILLED(RESULT)]
    ldp x17, x29, [sp, SPILLED(DECIDING)]
    add sp, sp, SIZE_OF_ANCHOR
trampoline_returns:
    ret

/* As at has_anchor, up to the end of the trampoline. */
all_are_claimed:
    ldr x0, config + SETTING(ARENA)
    mov w1, 1
    str w1, [x0, ARENA__CALLS_MISSED]
let_the_call_pass:
    mov w16, 0
    b has_released
trampoline_ends:

.if HOOK_FRAME__CLAIM != 0 || ANCHOR__PROGRESS != 8 || SIZE_OF_ANCHOR % 16 != 0
.error "the trampoline relies on these"
.endif

/* See real.h. */
.globl call_on_program_stack
.hidden call_on_program_stack
call_on_program_stack:
    stp x19, x30, [sp, -16]!
    mov x19, sp
    ldr x6, [x5, HOOK_FRAME__ANCHOR]
    ldr x7, [x5, HOOK_FRAME__CALLEE]
    mov sp, x6
    blr x7
    mov sp, x19
    ldp x19, x30, [sp], 16
    ret
