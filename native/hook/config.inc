/* Room for struct config, at the start of the code, with the labels of the gate that follows. */
#include "assembly_view.h"

.macro label member, name
    .org CONFIG__GATE + \member
    .long \name - config
.endm

.section .config, "ax"
.globl config
.hidden config
config:
    label GATE_LABELS__START, gate
    label GATE_LABELS__HAS_ROOM, gate_has_room
    label GATE_LABELS__HAS_SPILLED, gate_has_spilled
    label GATE_LABELS__HAS_ANCHOR, gate_has_anchor
    label GATE_LABELS__IS_CLAIMING, gate_is_claiming
    label GATE_LABELS__HAS_CLAIMED, gate_has_claimed
    label GATE_LABELS__HAS_SWITCHED, gate_has_switched
    label GATE_LABELS__IS_BACK, gate_is_back
    label GATE_LABELS__HAS_RELEASED, gate_has_released
    label GATE_LABELS__RETURNS, gate_returns
    label GATE_LABELS__END, gate_ends
#ifdef __x86_64__
    label GATE_LABELS__QUICK_START, quick_start
    label GATE_LABELS__QUICK_GAP, quick_gap
    label GATE_LABELS__QUICK_GAP_END, quick_gap_end
    label GATE_LABELS__QUICK_END, quick_end
#endif
    .org SIZE_OF_CONFIG
    .balign 16

#define SETTING(member) CONFIG__SETTINGS + HOOK_SETTINGS__##member
#define STACKS(member) SETTING(STACKS) + HOOK_STACKS__##member
#define SPILLED(name) ANCHOR__SPILLED + 8 * SPILLED_##name
#define SAVED(number) HOOK_FRAME__REGISTERS + 8 * number
