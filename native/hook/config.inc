/* Room for struct config, at the start of the code. */
#include "assembly_view.h"

.section .config, "ax"
.globl config
.hidden config
config:
    .skip SIZE_OF_CONFIG

#define SETTING(member) config + CONFIG__SETTINGS + HOOK_SETTINGS__##member

.text
.globl gate
.hidden gate
