/* struct config, with the one field that only the linker knows. */
#include "offsets.h"

.section .config, "ax"
.globl config
.hidden config
config:
    .skip CONFIG_GATE
    .long gate - config
    .skip CONFIG_SIZE - CONFIG_GATE - 4
