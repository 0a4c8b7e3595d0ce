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
    label GATE_LABELS__HAS_SAVED, gate_has_saved
    label GATE_LABELS__IS_MARKED, gate_is_marked
    label GATE_LABELS__IS_UNMARKED, gate_is_unmarked
    label GATE_LABELS__RETURNS, gate_returns
#ifdef __x86_64__
    label GATE_LABELS__QUICK_START, quick_start
    label GATE_LABELS__QUICK_GAP, quick_gap
    label GATE_LABELS__QUICK_GAP_END, quick_gap_end
    label GATE_LABELS__QUICK_END, quick_end
#endif
    .org SIZE_OF_CONFIG
    .balign 16

#define SETTING(member) CONFIG__SETTINGS + HOOK_SETTINGS__##member
#define SAVED(number) HOOK_FRAME__REGISTERS + 8 * number
