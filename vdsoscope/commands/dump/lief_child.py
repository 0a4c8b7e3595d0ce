"""Add a symbol table to an image. A program of its own, because lief can crash: lief_child.py IMPORT_PATH...

stdin has JSON: the image in hex, a file symbol's name, and the functions. The new image goes to stdout.
"""

import io
import json
import os
import resource
import sys
from typing import Any


def _add_tables(lief: Any, binary: Any, entry_size: int) -> None:
    kinds = lief.ELF.Section.TYPE
    for name, kind in ((".symtab", kinds.SYMTAB), (".strtab", kinds.STRTAB)):
        section = lief.ELF.Section(name, kind)
        section.content = [0] * entry_size
        binary.add(section, loaded=False)
    table = binary.get_section(".symtab")
    table.entry_size = entry_size
    table.link = [section.name for section in binary.sections].index(".strtab")  # lief chooses the order
    binary.add_symtab_symbol(lief.ELF.Symbol())


def _add_symbols(lief: Any, binary: Any, request: dict[str, Any]) -> None:
    kinds = lief.ELF.Symbol.TYPE
    for old in list(binary.symtab_symbols):
        if old.type == kinds.FUNC or old.name == request["mark"]:
            binary.remove_symtab_symbol(old)
    mark = lief.ELF.Symbol()
    mark.name, mark.type, mark.shndx = request["mark"], kinds.FILE, request["absolute"]
    binary.add_symtab_symbol(mark)
    for name, value, size, binding, section in request["functions"]:
        symbol = lief.ELF.Symbol()
        symbol.name, symbol.value, symbol.size, symbol.shndx = name, value, size, section
        symbol.type, symbol.binding = kinds.FUNC, lief.ELF.Symbol.BINDING.from_value(binding)
        binary.add_symtab_symbol(symbol)


def _write(lief: Any, binary: Any) -> None:
    # Left to itself, lief rebuilds the dynamic tables too, which changes loaded bytes.
    config = lief.ELF.Builder.config_t()
    for part in dir(config):
        if getattr(config, part) is True:
            setattr(config, part, part == "static_symtab")
    with open(os.memfd_create("image"), "rb") as image:
        binary.write(f"/proc/self/fd/{image.fileno()}", config)
        sys.stdout.buffer.write(image.read())
    sys.stdout.flush()


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    request = json.load(sys.stdin)
    sys.path[:] = sys.argv[1:]
    import lief

    lief.logging.disable()
    binary: Any = lief.ELF.parse(io.BytesIO(bytes.fromhex(request["image"])))
    if not binary.has_section(".symtab"):
        _add_tables(lief, binary, request["entry_size"])
    _add_symbols(lief, binary, request)
    _write(lief, binary)
    os._exit(0)


if __name__ == "__main__":
    main()
