/* Room for struct config, at the start of the code, with the labels of the trampoline that follows. */
#include "assembly_view.h"

.macro label member, name
    .org CONFIG__TRAMPOLINE + \member
    .long \name - config
.endm

.section .config, "ax"
.globl config
.hidden config
config:
    label TRAMPOLINE_LABELS__START, trampoline
    label TRAMPOLINE_LABELS__HAS_ROOM, has_room
    label TRAMPOLINE_LABELS__HAS_SPILLED, has_spilled
    label TRAMPOLINE_LABELS__HAS_ANCHOR, has_anchor
    label TRAMPOLINE_LABELS__IS_CLAIMING, is_claiming
    label TRAMPOLINE_LABELS__HAS_CLAIMED, has_claimed
    label TRAMPOLINE_LABELS__HAS_SWITCHED, has_switched
    label TRAMPOLINE_LABELS__IS_BACK, is_back
    label TRAMPOLINE_LABELS__HAS_RELEASED, has_released
    label TRAMPOLINE_LABELS__RETURNS, trampoline_returns
    label TRAMPOLINE_LABELS__END, trampoline_ends
#ifdef __x86_64__
    label TRAMPOLINE_LABELS__QUICK_START, quick_start
    label TRAMPOLINE_LABELS__QUICK_GAP, quick_gap
    label TRAMPOLINE_LABELS__QUICK_GAP_END, quick_gap_end
    label TRAMPOLINE_LABELS__QUICK_END, quick_end
    label TRAMPOLINE_LABELS__QUICK_CALLER, quick_caller
    label TRAMPOLINE_LABELS__QUICK_CALLER_HAS_COUNTED, quick_caller_has_counted
    label TRAMPOLINE_LABELS__QUICK_WARP, quick_warp
    label TRAMPOLINE_LABELS__QUICK_WARP_HAS_FRAME, quick_warp_has_frame
    label TRAMPOLINE_LABELS__QUICK_WARP_HAS_NO_FRAME, quick_warp_has_no_frame
#endif
    .org SIZE_OF_CONFIG
    .balign 16

#define SETTING(member) CONFIG__SETTINGS + HOOK_SETTINGS__##member
#define STACKS(member) SETTING(STACKS) + HOOK_STACKS__##member
#define SPILLED(name) ANCHOR__SPILLED + 8 * SPILLED_##name
#define SAVED(number) HOOK_FRAME__REGISTERS + 8 * number
