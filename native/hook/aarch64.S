#include "config.inc"

/* Those that the C may change, but x16. */
.macro scratch_registers do
    \do x0, x1, [sp, SAVED(0)]
    \do x2, x3, [sp, SAVED(2)]
    \do x4, x5, [sp, SAVED(4)]
    \do x6, x7, [sp, SAVED(6)]
    \do x8, x9, [sp, SAVED(8)]
    \do x10, x11, [sp, SAVED(10)]
    \do x12, x13, [sp, SAVED(12)]
    \do x14, x15, [sp, SAVED(14)]
    \do x17, x18, [sp, SAVED(17)]
    \do x29, x30, [sp, SAVED(29)]
.endm

/* Called with the function's index in x16. Keeps every other register; x16 says if enter_hook() made the call.
 * struct gate_labels says what must hold at each label. The thunk has saved x16, so that counts as unchanged. */
gate:
    sub sp, sp, SIZE_OF_HOOK_FRAME
gate_has_room:
    scratch_registers stp
    stp x19, x20, [sp, SAVED(19)]
    stp x21, x22, [sp, SAVED(21)]
    stp x23, x24, [sp, SAVED(23)]
    stp x25, x26, [sp, SAVED(25)]
    stp x27, x28, [sp, SAVED(27)]
    str x16, [sp, SAVED(16)]
    mrs x16, nzcv
    str x16, [sp, SAVED(31)]
    mov x29, sp
gate_has_saved:
    str xzr, [x29, HOOK_FRAME__PROGRESS]
    ldr w0, config + SETTING(NONCE)
    eor x0, x0, x29
    str x0, [x29, HOOK_FRAME__MARK]
gate_is_marked:
    mov x0, x29
    bl enter_hook
    and w16, w0, 1
    ldr x0, [sp, HOOK_FRAME__MARK]
    eor x0, x0, MARK_IS_SPENT
    str x0, [sp, HOOK_FRAME__MARK]
gate_is_unmarked:
    ldr x0, [sp, SAVED(31)]
    msr nzcv, x0
    scratch_registers ldp
    add sp, sp, SIZE_OF_HOOK_FRAME
gate_returns:
    ret
