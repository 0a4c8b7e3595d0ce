"""Everything that one ELF file does by itself. Which imports count depends on its libc, and is decided later."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.calls import FUNCTIONS
from vdsoscope.commands.audit.findings import AuditFinding
from vdsoscope.image import elf
from vdsoscope.image.address_space import AT_SYSINFO_EHDR
from vdsoscope.programs import sites
from vdsoscope.programs.decoding import Decoder
from vdsoscope.programs.libc import LIBC_FUNCTIONS
from vdsoscope.programs.names import demangled
from vdsoscope.programs.program import Program, Span
from vdsoscope.programs.references import Imports
from vdsoscope.programs.sites import Site
from vdsoscope.programs.static_libc import StaticLibc
from vdsoscope.values import Address

_CXX_CLOCK = re.compile(r"_ZNSt(3__1)?6chrono.*clock3nowEv")
_CXX_RANDOM = "_ZNSt13random_device9_M_getvalEv"
_GO_FUNCTIONS = ("time.now", "runtime.walltime", "runtime.walltime1", "runtime.nanotime1", "runtime.vgetrandom1")
_MOST_SEARCHES = 64  # for call sites; each reads all the code


class Analysis(NamedTuple):
    findings: tuple[AuditFinding, ...]  # with an empty `object`
    language: str | None
    static_libc: str | None
    warning: str | None = None


def _imports(program: Program) -> Iterator[tuple[str, str, str]]:
    for symbol in program.imports:
        if symbol in LIBC_FUNCTIONS:
            yield "vdso", LIBC_FUNCTIONS[symbol], symbol
        elif _CXX_CLOCK.fullmatch(symbol):
            yield "vdso", "clock_gettime", symbol
        elif symbol == _CXX_RANDOM and program.elf.abi != "aarch64":
            yield "instruction", "rdrand", symbol
        elif symbol.startswith(("io_uring_", "__io_uring_")):
            yield "io_uring", symbol, symbol
        elif symbol == "__rseq_offset":
            yield "rseq", "rseq", symbol


def _strings(program: Program) -> Iterator[Site]:
    """Names by which code can look the vDSO up for itself, and stored addresses of the vsyscall page."""
    prefix = "__kernel_" if program.elf.abi == "aarch64" else "__vdso_"
    seen = set()
    for _, address in zip(range(1000), program.find(prefix.encode(), program.loaded), strict=False):
        at = program.elf.offset_of(address, "a string") + len(prefix)
        names = [name for name in FUNCTIONS if program.data[at : at + len(name)] == name.encode()]
        name = max(names, key=len, default=None)
        if name and name not in seen and (program.go or program.data[at + len(name) : at + len(name) + 1] == b"\0"):
            seen.add(name)
            yield Site("vdso", name, address, prefix + name)
    writable = [Span(s.address, s.offset, s.filesz) for s in program.elf.loads[:64] if not s.flags & elf.PF_X]
    for _, address in zip(range(1000), program.find(b"\x60\xff\xff\xff\xff\xff", writable), strict=False):
        if address % 8 == 2 and program.elf.abi == "x86_64":
            target = int.from_bytes(program.elf.at(address - 2, 8, "a pointer"), "little")
            if target in sites.VSYSCALL_ADDRESSES:
                yield Site("vsyscall", sites.VSYSCALL_ADDRESSES[target], address - 2, hex(target))


def _language(program: Program) -> str | None:
    if program.go:
        return "Go"
    return "Rust" if program.contains(b"RUST_BACKTRACE") else None


def analyse(program: Program) -> Analysis:
    def finding(site: Site, evidence: str) -> AuditFinding:
        name = program.name_at(site.address)
        return AuditFinding(
            site.kind, site.name, "", Address(site.address), name and demangled(name), evidence, site.via
        )

    decoder, imports = Decoder(program), Imports(program)
    code = [*sites.instruction_sites(decoder), *sites.vsyscall_sites(decoder)]
    strings = list(_strings(program))
    libc = StaticLibc(decoder, code) if program.is_static else None
    if libc and libc.start is not None:
        wrapped, lookups = libc.syscall_callers(code), libc.getauxval_callers()
        code = [*(site for site in code if not libc.holds(site.address)), *libc.vdso_uses(code)]
        if not (program.go or libc.is_guess):  # libc has these names too
            strings = [site for site in strings if site.kind != "vdso"]
    else:
        wrapped, lookups = imports.calls_to("syscall"), imports.calls_to("getauxval")
    code += sites.wrapper_sites(decoder, wrapped)
    code += [
        Site("vdso", "AT_SYSINFO_EHDR", call, "getauxval()")
        for call in lookups
        if AT_SYSINFO_EHDR in (decoder.argument(call) or ())
    ]
    for name in _GO_FUNCTIONS if program.go and strings else ():
        if program.go and (function := program.go.named(name)) and function.end - function.start > 64:
            code.append(
                Site("vdso", "getrandom" if "random" in name else "clock_gettime", function.start, "Go's runtime")
            )
    findings = [
        finding(site, "code" if program.span_at(site.address) else "string") for site in dict.fromkeys(code)
    ] + [finding(site, "string") for site in strings]
    for n, (kind, name, symbol) in enumerate(_imports(program)):
        calls = imports.calls_to(symbol) if n < _MOST_SEARCHES else []
        places = calls or program.imports[symbol][:1]
        findings += [finding(Site(kind, name, address, demangled(symbol)), "import") for address in places]
    warning = "its own code cannot be surely told from its static libc's" if libc and libc.is_guess else None
    if not program.elf.sections and not program.frames and program.is_static and not code:
        warning = "it has no section headers or unwind tables, and may be packed: little of its code can be read"
    return Analysis(tuple(findings), _language(program), libc.name if libc else None, warning)
