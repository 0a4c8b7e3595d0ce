"""A program's runtime: its libc and its language, and what its files' findings come to with them."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from vdsoscope.commands.audit.findings import KINDS, AuditFinding
from vdsoscope.commands.audit.inputs.targets import FileSet, Member
from vdsoscope.commands.audit.objects import Analysis
from vdsoscope.programs.libc_routes import Routes, joined

_CXX = re.compile(r"lib(std)?c\+\+\.so")
_NEVER_OF_CXX = ("io_uring", "vsyscall")  # in a library of that name, these are not the C++ library's own doing
_ENGINES = {"python": "Python", "libpython": "Python", "node": "Node.js", "libnode": "Node.js", "java": "Java",
            "libjvm": "Java", "perl": "Perl", "ruby": "Ruby", "libstdc++": "C++", "libc++": "C++"}  # fmt: skip
_RUNTIME_LIBRARY = re.compile(r"lib(jvm|node|perl|ruby[-.0-9]*|python[.0-9]+[a-z]?)\.so")


def is_libc(member: Member) -> bool:
    return bool(member.header and member.header.is_libc)


def is_musl(file_set: FileSet) -> bool:
    header = file_set.members[0].header
    if header and header.interpreter:
        return "ld-musl" in header.interpreter
    return any(member.header and member.header.is_musl for member in file_set.members)


def _glibc(file_set: FileSet) -> int:
    return max((m.header.glibc for m in file_set.members if m.header and is_libc(m)), default=0)


def engine_of(file_set: FileSet, main: Analysis) -> str | None:
    stems = [re.split(r"[-.0-9]", os.path.basename(name))[0] for m in file_set.members for name in (m.shown, m.real)]
    return main.language or next((name for stem, name in _ENGINES.items() if stem in stems), None)


def describe(file_set: FileSet, main: Analysis, shared: Routes | None) -> str:
    engine, header, glibc = (
        engine_of(file_set, main),
        file_set.members[0].header,
        shared.glibc if shared else _glibc(file_set),
    )
    if header and header.glibc and (header.soname or "").startswith("libc.so"):
        glibc = header.glibc  # its own, though the loader that was found for it may be newer
    libc = f"glibc 2.{glibc}" if glibc else None
    if header and is_musl(file_set):
        libc = "musl"
    elif header and "ld-linux" in (header.interpreter or ""):
        libc = libc or "glibc"
    elif header and not header.needed and not header.interpreter:
        libc = f"static {main.static_libc}" if main.static_libc else "static" if engine else "no known libc"
    return ", ".join(filter(None, (engine, libc))) or "unknown"


def shared_routes(file_set: FileSet, libcs: dict[str, Analysis | str]) -> Routes | None:
    """Those of the libc that it will be given, which need not be the one that it was linked against."""
    parts = [libcs.get(member.real) for member in file_set.members]
    read = [part.routes for part in parts if isinstance(part, Analysis) and part.routes]
    has_main_part = any(m.header and (m.header.soname or "").startswith("libc.so") for m in file_set.members)
    if not read or any(isinstance(part, str) for part in parts) or not (has_main_part or is_musl(file_set)):
        return None
    routes = joined(read)
    return routes._replace(is_musl=is_musl(file_set), glibc=routes.glibc or _glibc(file_set))


def _with_libc(analysis: Analysis, routes: Routes) -> Iterator[AuditFinding]:
    yield from analysis.findings
    for call in analysis.libc_calls:
        if route := routes.of(call.name or ""):
            yield replace(call, kind=route.kind, name=route.name, in_libc=True)


def is_own(file_set: FileSet, member: Member) -> bool:
    return member is file_set.members[0] or bool(_RUNTIME_LIBRARY.match(os.path.basename(member.shown)))


def _counts_in_cxx(finding: AuditFinding, used_kinds: set[str]) -> bool:
    if finding.in_libc:
        return finding.kind in used_kinds and (finding.symbol or "").endswith("::now()")
    return finding.kind in (*used_kinds, *_NEVER_OF_CXX)


def findings_of(file_set: FileSet, read: list[tuple[Member, Analysis]], routes: Routes) -> list[AuditFinding]:
    def is_cxx(member: Member) -> bool:
        return member is not file_set.members[0] and bool(_CXX.match(os.path.basename(member.shown)))

    findings: list[AuditFinding] = []
    for member, analysis in sorted(read, key=lambda pair: is_cxx(pair[0])):
        found = list(_with_libc(analysis, routes))
        if is_cxx(member):  # like libc, it holds what few use
            used = {f.kind for f in findings if (f.via or "").startswith("std::")}
            found = [f for f in found if _counts_in_cxx(f, used)]
        findings += [replace(f, object=member.shown, own=is_own(file_set, member)) for f in found]
    return sorted(findings, key=lambda finding: KINDS.index(finding.kind))
