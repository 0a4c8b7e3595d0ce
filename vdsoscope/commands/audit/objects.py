"""Everything that one ELF file does by itself. Which imports count depends on its libc, and is decided later."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.calls import FUNCTIONS
from vdsoscope.commands.audit import blind_spots
from vdsoscope.commands.audit.findings import AuditFinding
from vdsoscope.commands.audit.unread import TRACE_IT, Unread
from vdsoscope.image import elf
from vdsoscope.image.address_space import AT_SYSINFO_EHDR
from vdsoscope.programs import sites
from vdsoscope.programs.decoding import Decoder
from vdsoscope.programs.libc import LIBC_FUNCTIONS, SIDE_EFFECT_OF
from vdsoscope.programs.libc_routes import Routes, of_shared_file, vdso_prefix
from vdsoscope.programs.names import demangled
from vdsoscope.programs.packing import is_dotnet_host, packer_of
from vdsoscope.programs.program import Program, Span
from vdsoscope.programs.references import Imports
from vdsoscope.programs.sites import Site
from vdsoscope.programs.static_clocks import StaticClocks
from vdsoscope.programs.static_libc import StaticLibc
from vdsoscope.programs.static_rseq import rseq_reads, rseq_variables
from vdsoscope.programs.syscall_function import uses_of_imported, uses_of_linked
from vdsoscope.programs.syscall_numbers import follow_numbers
from vdsoscope.values import Address

_CXX_CLOCK = re.compile(r"_ZNSt(3__1)?6chrono.*clock3nowEv")
_CXX_RANDOM = "_ZNSt13random_device9_M_getvalEv"
_GO_FUNCTIONS = ("time.now", "runtime.walltime", "runtime.walltime1", "runtime.nanotime1", "runtime.vgetrandom1")
_MOST_SEARCHES = 128  # for call sites; each reads all the code
_OFTEN_LOOKED_UP = ("clock_gettime", "gettimeofday", "sched_getcpu", "getrandom")
_RSEQ_VARIABLES = ("__rseq_offset", "__rseq_abi")  # they lead to the thread's rseq area, in glibc and in librseq
_URING_NAMES = (b"liburing.so", b"liburing-ffi.so", b"\0io_uring_queue_init\0", b"\0io_uring_queue_init_params\0")
_CHOSEN_BY_NUMBER = frozenset(("io_uring", "rseq"))
_THROUGH_LIBC = frozenset(("vdso", "rseq", "syscall"))
# These keep syscall numbers in variables, but only those of capset, prctl, seccomp and the like.
_KNOWN_NUMBERS = re.compile(r"lib(cap|psx|seccomp)\.so\.\d")
_PERL_BUILTIN = "Perl_pp_syscall"  # its number is a script's choice, and a script is a gap of its own


class Analysis(NamedTuple):
    findings: tuple[AuditFinding, ...]  # with an empty `object`
    language: str | None
    static_libc: str | None
    warnings: tuple[str, ...] = ()
    libc_calls: tuple[AuditFinding, ...] = ()  # of a shared libc, each named for the function that it calls there
    routes: Routes | None = None  # of the libc that it is, or that is linked into it
    reaches: frozenset[str] = frozenset()  # the ways in which it can run other code: see blind_spots
    unread: tuple[Unread, ...] = ()


def _imports(program: Program) -> Iterator[tuple[str, str, str]]:
    """The kind, name and symbol of each. What one of the kind "libc" comes to is decided later."""
    for symbol in program.imports:
        if symbol in LIBC_FUNCTIONS or symbol in SIDE_EFFECT_OF:
            yield "libc", symbol, symbol
        elif _CXX_CLOCK.fullmatch(symbol):
            yield "libc", "clock_gettime", symbol
        elif symbol == _CXX_RANDOM and program.elf.abi != "aarch64":
            yield "instruction", "rdrand", symbol
        elif symbol.startswith(("io_uring_", "__io_uring_")):
            yield "io_uring", symbol, symbol
        elif symbol in _RSEQ_VARIABLES:
            yield "rseq", "rseq", symbol


def _looked_up(program: Program) -> Iterator[Site]:
    """Portable code asks dlsym for what an old libc may lack, and for a library that may not be installed."""
    if "dlsym" not in program.imports and "dlvsym" not in program.imports:
        return
    for name in _OFTEN_LOOKED_UP:
        if name not in program.imports:
            address = next(program.find(f"\0{name}\0".encode(), program.loaded), None)
            if address is not None:
                yield Site("libc", name, address + 1, "dlsym")
    for kind, texts in (("io_uring", _URING_NAMES), ("rseq", (b"\0__rseq_offset\0",))):
        if any(imported == kind for imported, _, _ in _imports(program)):
            continue
        for text in texts:
            if (address := next(program.find(text, _data_of(program)), None)) is not None:
                yield Site(kind, text.strip(b"\0").decode(), address + text.startswith(b"\0"), "dlsym")
                break


def _data_of(program: Program) -> list[Span]:
    """Where its code keeps strings. The names that it exports, as ld.so does __rseq_offset, are elsewhere."""
    rodata = program.elf.section(".rodata")
    return [Span(rodata.address, rodata.offset, rodata.size)] if rodata else program.loaded


def _strings(program: Program) -> Iterator[Site]:
    """Names by which code can look the vDSO up for itself, and stored addresses of the vsyscall page."""
    prefix = vdso_prefix(program.elf.abi)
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


def _go_sites(program: Program) -> Iterator[Site]:
    for name in _GO_FUNCTIONS:
        if program.go and (function := program.go.named(name)) and function.end - function.start > 64:
            yield Site("vdso", "getrandom" if "random" in name else "clock_gettime", function.start, "Go's runtime")


def _doubts(decoder: Decoder, libc: StaticLibc | None, found_code: bool) -> Iterator[Unread]:
    program = decoder.program
    if packer := packer_of(program):
        advice = "Unpack it with 'upx -d FILE'." if packer == "UPX" else "Audit the files that it was built from."
        yield Unread("", f"it is packed by {packer}, so its real code cannot be read", advice)
    elif not program.elf.sections and not program.frames and program.is_static and not found_code:
        reason = "it has no section headers or unwind tables, and may be packed: little of its code can be read"
        yield Unread("", reason, TRACE_IT)
    elif libc and libc.name and (libc.is_guess or libc.start is None):
        reason = "audit cannot reliably separate its own code from its statically linked libc"
        yield Unread("", reason, "Audit a build of it that is linked dynamically.", _THROUGH_LIBC | {"instruction"})
    if is_dotnet_host(program):
        reason = "it only starts a .NET application, whose managed code and runtime libraries are not read"
        yield Unread("", reason, "Audit the running process with --pid, or trace it.")
    if decoder.is_exhausted:
        reason = "the limit on disassembly was reached, so some findings rest on byte patterns alone and may be wrong"
        yield Unread("", reason, TRACE_IT)
    if libc and libc.is_exhausted:
        reason = "the limit on searches for callers was reached, so some calls into its static libc may be missed"
        yield Unread("", reason, "Audit a build of it that is linked dynamically.")


def _unknown_numbers(program: Program, addresses: list[int]) -> Iterator[Unread]:
    """Such a syscall may be io_uring_setup, or rseq."""
    if any(map(_KNOWN_NUMBERS.fullmatch, program.elf.tag_strings(elf.DT_SONAME))):
        return
    places = [program.name_at(address) or hex(address) for address in addresses]
    places = [place for place in dict.fromkeys(places) if place != _PERL_BUILTIN]
    if places:
        where = f"in {len(places):,} places, for example " if len(places) > 1 else "at "
        reason = f"it makes a syscall whose number is only known at run time ({where}{demangled(places[0])})"
        yield Unread("", reason, TRACE_IT, _CHOSEN_BY_NUMBER)


def _outside_libc(libc: StaticLibc, routes: Routes, code: list[Site]) -> Iterator[Site]:
    """A library that was linked after libc lies among its code. What no such libc does is the program's own."""
    never_of_libc = ("io_uring", "vsyscall") if routes.vdso else ("io_uring",)
    for site in code:
        is_data = libc.program.span_at(site.address) is None
        if site.kind in never_of_libc or is_data or not libc.holds(site.address):
            yield site


def _lost_with_symbols(kinds: set[str]) -> Iterator[Unread]:
    if kinds:
        reason = "it is stripped, so audit cannot tell whether it reads a clock or rseq through its static libc"
        yield Unread("", reason, "Audit the same build before it is stripped.", frozenset(kinds))


def analyse_libc(program: Program) -> Analysis:
    """One file of a shared libc. What it contains is no finding, but says what a call of it comes to."""
    return Analysis((), None, None, routes=of_shared_file(program))


def analyse(program: Program, is_libc: bool = False) -> Analysis:
    """`is_libc`: it is a target itself, and its syscalls are those that its callers ask for."""

    def finding(site: Site, evidence: str) -> AuditFinding:
        name = program.name_at(site.address)
        symbol = name and demangled(name)
        return AuditFinding(
            site.kind, site.name, "", Address(site.address), symbol, evidence, site.via, in_libc=site.in_libc
        )

    decoder, imports = Decoder(program), Imports(program)
    code = [*sites.instruction_sites(decoder), *sites.vsyscall_sites(decoder)]
    strings = list(_strings(program))
    libc = StaticLibc(decoder, code) if program.is_static else None
    routes = None
    unsure_kinds = set[str]()
    if libc and libc.start is not None:
        clocks = StaticClocks(libc, code)
        routes = clocks.routes
        wrapped = [site for function in libc.syscall_functions(code) for site in uses_of_linked(decoder, function)]
        lookups = libc.getauxval_callers()
        variables = rseq_variables(libc, code)
        code = [*_outside_libc(libc, routes, [*code, *wrapped]), *clocks.uses(), *rseq_reads(libc, variables)]
        unsure_kinds = clocks.kinds_on_the_way()
        if routes.has_rseq and not variables and not libc.has_symbols:
            unsure_kinds.add("rseq")
        if routes.vdso and not (program.go or libc.is_guess):  # libc has these names too
            strings = [site for site in strings if site.kind != "vdso"]
    else:
        lookups = imports.calls_to("getauxval")
        code += uses_of_imported(decoder, imports)
    numbers = follow_numbers(decoder, [] if is_libc else code)
    code += numbers.sites
    code += [
        Site("vdso", "AT_SYSINFO_EHDR", call, "getauxval()")
        for call in lookups
        if AT_SYSINFO_EHDR in (decoder.argument(call) or ())
    ]
    if strings:
        code += _go_sites(program)
    findings = [finding(site, "code" if program.span_at(site.address) else "string") for site in dict.fromkeys(code)]
    findings += [finding(site, "string") for site in (*strings, *_looked_up(program))]
    unread = (*_doubts(decoder, libc, bool(code)), *_unknown_numbers(program, numbers.unknown))
    unread += tuple(_lost_with_symbols(unsure_kinds - {each.kind for each in findings}))
    warnings = []
    imported = list(_imports(program))
    for n, (kind, name, symbol) in enumerate(imported):
        calls = imports.calls_to(symbol) if n < _MOST_SEARCHES else []
        places = calls or program.imports[symbol][:1]
        findings += [finding(Site(kind, name, address, demangled(symbol)), "import") for address in places]
    if len(imported) > _MOST_SEARCHES:
        warnings.append(
            f"the limit of {_MOST_SEARCHES} imports was reached, so the rest are listed without their callers"
        )
    return Analysis(
        tuple(each for each in findings if each.kind != "libc"),
        _language(program),
        libc.name if libc else None,
        tuple(warnings),
        tuple(each for each in findings if each.kind == "libc"),
        routes,
        blind_spots.reaches(program, libc, code),
        unread,
    )
