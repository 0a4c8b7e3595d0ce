/* struct config, with the one field that only the linker knows. */
.section .config, "ax"
.globl config
.hidden config
config:
    .skip 40
    .long gate - config
    .skip 144 - 44
