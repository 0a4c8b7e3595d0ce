/* One block that runs at any address, with struct config first. */
SECTIONS {
    . = 0x1000;
    /* On aarch64 the code finds its data by page, and some linkers put sections of their own first. */
    /* Nothing is exported, so without KEEP a linker that drops unused sections would drop them all. */
    .text ALIGN(0x1000) : { KEEP(*(.config)) *(.text*) *(.rodata*) *(.got) *(.got.plt) }
    . = ALIGN(0x10000) + 0x10000;
    .data : { *(.data*) *(.bss*) }
    .rela.dyn : { *(.rela.*) }
    .rel.dyn : { *(.rel.*) }
    /DISCARD/ : { *(.eh_frame) *(.note*) *(.comment) }
}
ASSERT(SIZEOF(.data) + SIZEOF(.rela.dyn) + SIZEOF(.rel.dyn) == 0, "the hook can have no data and no relocation")
