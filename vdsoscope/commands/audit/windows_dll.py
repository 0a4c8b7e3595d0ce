"""A Windows PE file's syscall stubs, and its reads of KUSER_SHARED_DATA, which is Windows' [vvar]."""

import bisect
import re
from collections.abc import Iterator
from dataclasses import replace

from vdsoscope.arch import descriptor
from vdsoscope.arch.base import CALL, JUMP, RETURN, immediate
from vdsoscope.commands.audit.findings import AuditFinding
from vdsoscope.commands.audit.objects import Analysis
from vdsoscope.commands.audit.unread import Unread
from vdsoscope.image.elf import Damaged
from vdsoscope.image.flow import Code
from vdsoscope.values import Address, decode_name

_MACHINES = {0x8664: "x86_64", 0x14C: "i386", 0xAA64: "aarch64"}
_SHARED = re.compile(r"\b0x7ffe0([0-9a-f]{3})\b")
_FIELDS = {
    0x0: "TickCountLow",
    0x8: "InterruptTime",
    0x14: "SystemTime",
    0x300: "SystemCall",
    0x308: "SystemCall",
    0x320: "TickCount",
}
_LEAD_IN = 256


def _stub_number(code: Code, pc: int) -> int | None:
    """A stub loads its number first, and then enters the kernel, or on 32-bit Windows calls through edx."""
    number = None
    for n, insn in enumerate(code.sweep(pc, pc + 32)):
        if insn.mnemonic == "svc" and n == 0:
            return immediate(insn.operands)
        if insn.mnemonic == "mov" and insn.ops[0] == "eax" and n < 2:
            number = immediate(insn.ops[1])
        elif (
            insn.entry
            or insn.text == "int 0x2e"
            or (insn.flow == CALL and n < 3 and insn.operands.strip("]").endswith("edx"))
        ):
            return number
        elif insn.flow in (CALL, JUMP, RETURN):
            break
    return None


def _unread(imported_libraries: list[str]) -> Iterator[Unread]:
    advice = "Audit its Linux build."
    reason = "a PE file is searched only for syscall stubs and for reads of KUSER_SHARED_DATA"
    yield Unread("", reason, advice, frozenset(("instruction", "syscall")))
    if imported_libraries:
        names = ", ".join(imported_libraries)
        reason = f"it reads clocks and makes syscalls through DLLs, which are not read: {names}"
        yield Unread("", reason, advice, frozenset(("shared-data", "syscall")))


def analyse_pe(data: bytes) -> Analysis:
    import io

    import lief

    lief.logging.disable()
    binary = lief.PE.parse(io.BytesIO(data))
    if (
        binary is None
        or not binary.sections
        or any(s.pointerto_raw_data + s.sizeof_raw_data > len(data) for s in binary.sections)
    ):
        raise Damaged("it is a damaged or truncated PE file")
    if not (abi := _MACHINES.get(int.from_bytes(data[binary.dos_header.addressof_new_exeheader + 4 :][:2], "little"))):
        raise Damaged("it is a PE file for an architecture that audit does not support")
    base, table = binary.optional_header.imagebase, binary.get_export()
    entries = [(e.name, e.address) for e in table.entries if e.name and not e.is_forwarded] if table else []
    exports = sorted((base + at, name if isinstance(name, str) else decode_name(name)) for name, at in entries)
    ends = {base + f.address: base + f.address + f.size for f in binary.exception_functions}
    starts, names = sorted({*ends, *(at for at, _ in exports)}), dict(reversed(exports))
    names_at: dict[int, list[str]] = {}  # NtClose and ZwClose are one stub
    for address, name in exports:
        names_at.setdefault(address, []).append(name)
    findings = []
    for section in (s for s in binary.sections if s.characteristics & 0x20000000):
        first = base + section.virtual_address
        code = Code(descriptor(abi), first, data[section.pointerto_raw_data :][: section.sizeof_raw_data])
        for address, (name, *aliases) in names_at.items():
            if (number := _stub_number(code, address)) is not None:
                stub = AuditFinding("syscall", name, "", Address(address), name, "code", "syscall stub", number)
                findings.append(replace(stub, aliases=tuple(aliases)))
        for address in (first + hit.start() for hit in re.finditer(rb"[\x00-\x0f]\xfe\x7f", code.data)):
            function = max([first, *starts[: bisect.bisect(starts, address)][-1:]])
            *_, insn = None, *code.sweep(max(function, address - _LEAD_IN), address)
            if insn and insn.after > address and insn.target is None and (found := _SHARED.search(insn.operands)):
                offset = int(found[1], 16)
                field = _FIELDS.get(offset, f"KUSER_SHARED_DATA+{offset:#x}")
                inside = address < ends.get(function, function + 64)
                findings.append(
                    AuditFinding(
                        "shared-data",
                        field,
                        "",
                        Address(insn.pc),
                        names.get(function) if inside else None,
                        "code",
                        insn.text,
                    )
                )
    libraries = (library.name for library in (*binary.imports, *binary.delay_imports))
    imported = [name if isinstance(name, str) else decode_name(name) for name in libraries]
    return Analysis(tuple(findings), "Windows", None, unread=tuple(_unread(imported)))
