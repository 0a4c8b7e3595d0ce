"""An image's code, explained: what disasm, where, diff and dump --symbols have in common."""
